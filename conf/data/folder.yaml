# @package _global_
defaults:
  - /schema/folder@data
  - override /model: detector

data:
  root: null # the folder of your images and labels
  image_size: 512 # the long side that images are scaled to
  class_names: null # null takes them from the files
  labels: "*" # a pattern for the label files' paths, if an image has several
  val_share: 0.1 # held out, as public data, if there is no val or test folder
  test_share: 0.2
