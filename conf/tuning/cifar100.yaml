# @package _global_
defaults:
  - cifar10
