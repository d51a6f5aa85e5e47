# @package _global_
# Five sites of 1:1:2:2:4 that trust nobody, at a total epsilon of 3 for each photo.
defaults:
  - override /data: cplid
  - override /privacy: gaussian

data:
  batch_size: 30
  augmentation:
    rotation_chance: 0.5
    flip: 0.5
federation:
  clients: 5
  partition: paper
  rounds: 48
optimization:
  lr: 0.2
  momentum: 0.5
trainer:
  check_val_every_n_epoch: 16
