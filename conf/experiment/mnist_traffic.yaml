# @package _global_
# Dense uploads against each kind of compression: Table 6 of Chen et al. Run with -m.
defaults:
  - mnist_robust
  - override /aggregator: mean

target: 0.95

hydra:
  sweeper:
    params:
      compression: none,topk,threshold,quantize
