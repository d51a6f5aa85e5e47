# @package _global_
defaults:
  - /schema/cplid@data
  - override /model: detector

data:
  root: null # null downloads the photos
  split: random # or grouped, which keeps each scene on one side
