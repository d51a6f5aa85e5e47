# @package _global_
# Trains the shipped starting model, from scratch and on drawn scenes alone. Needs the timm extra.
defaults:
  - override /data: synthetic
  - override /privacy: none

weights: null
privacy:
  public_data: true
data:
  style: public
  train_images: 12000
  batch_size: 16
  augmentation:
    rotation_chance: 0.25
    scale: 0.35
    repaint: 0.5
federation:
  clients: 1
  rounds: 44
  local_steps: 150
optimization:
  name: muon
  lr: 0.025
  weight_decay: 0.02
  warmup: 0.02
  cooldown: 0.7
