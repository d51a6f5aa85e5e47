# @package _global_
# CIFAR-10 at a total epsilon of 1 per record, on two frozen public ViTs, which err differently.
# Needs the ckks and timm extras.
defaults:
  - override /data: cifar10
  - override /privacy: gaussian
  - override /encryption: ckks

model:
  features: vit_small_patch16_224.augreg_in21k@176+vit_small_patch14_dinov2.lvd142m@112
privacy:
  epsilon: 1.0
  trust: distributed
federation:
  clients: 10
  partition: dirichlet
  alpha: 0.5
  rounds: 200
  local_steps: 1
data:
  batch_size: 450
optimization:
  lr: 0.3
trainer:
  check_val_every_n_epoch: 20
