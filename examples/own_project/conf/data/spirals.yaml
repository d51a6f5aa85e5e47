# @package _global_
defaults:
  - override /model: spiral_classifier

data:
  _target_: spirals.Spirals
  records: 4000
  batch_size: 100
