# @package _global_
# Four networks, without noise and with adaptive noise: Table 12 of Chen et al. Run with -m.
defaults:
  - mnist_robust
  - override /aggregator: mean

privacy:
  epsilon: 1.0
target: 0.95

hydra:
  sweeper:
    params:
      privacy: none,adaptive_sigma
      network: ideal,moderate,high_latency,unstable
