# @package _global_
defaults:
  - /schema/femnist@data
  - override /model: classifier

data:
  root: null # null downloads the file
  writers: 200 # how many to read
