# @package _global_
# Baselines, algorithms and protections side by side: Tables 3, 9 and 10 of Chen et al.
# Run with -m. Needs the ckks extra.
defaults:
  - mnist_robust
  - _self_
  - /experiment/method: fedavg
  - override /aggregator: mean

privacy:
  epsilon: 1.0
target: 0.95

hydra:
  sweeper:
    params:
      experiment/method: centralised,data_parallel,fedavg,fedprox,scaffold,encrypted,fixed_noise,adaptive_noise,central_noise
