# @package _global_
defaults:
  - /schema/mnist@data
  - override /model: classifier

data:
  root: null # null downloads the files
