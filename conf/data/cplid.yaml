# @package _global_
defaults:
  - /schema/cplid@data
  - override /model: detector

data:
  root: null # null downloads the photos
  image_size: 512 # the long side that images are scaled to
  split: random # or grouped, which keeps each scene on one side
