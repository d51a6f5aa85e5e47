# @package _global_
# cifar10_methods on CIFAR-100, over one of its ViTs. Run with -m.
defaults:
  - cifar10_methods
  - _self_
  - override /data: cifar100

model:
  features: vit_small_patch16_224.augreg_in21k@176
federation:
  clients: 10
optimization:
  lr: ${fediod.per_record:0.3,0.03}
target: 0.75
