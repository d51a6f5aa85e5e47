# @package _global_
defaults:
  - /schema/mnist@data
  - override /model: classifier

data:
  root: null # null downloads the files
  train_images: null # the first so many; null leaves the last 5,000 for validation
