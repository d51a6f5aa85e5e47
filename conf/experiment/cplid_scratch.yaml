# @package _global_
# From random weights, and short: the entry in the benchmark against YOLO11n-OBB.
defaults:
  - cplid_central

weights: null
data:
  image_size: 320
federation:
  rounds: 45
optimization:
  lr: 0.015
trainer:
  check_val_every_n_epoch: 45
