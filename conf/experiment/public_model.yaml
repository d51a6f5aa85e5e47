# @package _global_
# The shipped model's first stage: from scratch and on drawn scenes alone. Needs the timm extra.
defaults:
  - override /data: synthetic
  - override /privacy: none

weights: null
privacy:
  public_data: true
data:
  style: public
  image_size: 416
  train_images: 8000
  batch_size: 8
  augmentation:
    rotation_chance: 0.25
    scale: 0.35
    repaint: 0.5
federation:
  clients: 2 # two cores train faster apart than together
  rounds: 104
  local_steps: 50
optimization:
  name: muon
  lr: 0.025
  weight_decay: 0.02
  warmup: 0.02
  cooldown: 0.7
trainer:
  check_val_every_n_epoch: 13
