# @package _global_
defaults:
  - /schema/synthetic@data
  - override /model: detector

data:
  image_size: 384 # the long side that images are scaled to
  style: sites # or public, the scenes that the starting model knows
  train_images: 10000 # each is drawn when it is first used
  val_images: 150
  test_images: 400
