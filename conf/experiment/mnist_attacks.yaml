# @package _global_
# Every attack against the mean and against the defence: Tables 5 and 11 of Chen et al. Run with -m.
defaults:
  - mnist_robust

target: 0.95

hydra:
  sweeper:
    params:
      aggregator: mean,trimmed_mean
      attack: none,label_flip,sign_flip,noise,alie,ipm
      attack.fraction: 0.05,0.1,0.2
