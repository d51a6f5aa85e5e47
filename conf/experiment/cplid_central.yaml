# @package _global_
# The best detector on CPLID, with all the photos in one place.
defaults:
  - override /data: cplid
  - override /privacy: none

data:
  augmentation:
    rotation_chance: 0.7
federation:
  clients: 1
  rounds: 24
optimization:
  name: muon
  lr: 0.006
  weight_decay: 0.02
  warmup: 0.03
trainer:
  check_val_every_n_epoch: 6
