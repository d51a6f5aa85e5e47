# @package _global_
# The detector and the centralised training of Zhang et al. (2024), at full length.
defaults:
  - override /data: cplid
  - override /privacy: none

model:
  angle_smoothing: 0
data:
  batch_size: 4
  augmentation:
    rotation_chance: 0 # the paper is silent, and YOLOv5 only mirrors, scales, shifts and recolours
federation:
  clients: 1
  partition: paper
  rounds: 500
  local_epochs: 0.7
  local_steps: null
optimization:
  name: sgd
  lr: 0.001
  momentum: 0.8
  weight_decay: 0.0005
  cooldown: 0
trainer:
  check_val_every_n_epoch: 10
