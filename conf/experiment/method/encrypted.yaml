# @package _global_
defaults:
  - override /encryption: ckks
