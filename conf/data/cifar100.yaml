# @package _global_
defaults:
  - /schema/cifar100@data
  - override /model: colour_classifier

data:
  root: null # null downloads the files
  train_images: null # the first so many; null leaves the last 5,000 for validation
