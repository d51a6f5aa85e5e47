# @package _global_
defaults:
  - /schema/synthetic@data
  - override /model: detector

data:
  style: sites # or public, the scenes that the starting model knows
  train_images: 2000
  val_images: 150
  test_images: 400
