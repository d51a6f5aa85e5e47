# @package _global_
# The shipped model's second stage: short, at a lower rate, from the first one's result.
defaults:
  - public_model

weights: runs/public/model.safetensors
data:
  train_images: 1500
  batch_size: 12
federation:
  clients: 1
  rounds: 2
  local_steps: 150
optimization:
  lr: 0.006
  cooldown: 1.0
