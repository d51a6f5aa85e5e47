# @package _global_
# mnist_methods on CIFAR-10, over two frozen public ViTs.
# Run with -m. Needs the ckks and timm extras.
defaults:
  - mnist_methods
  - _self_
  - override /data: cifar10

model:
  features: vit_small_patch16_224.augreg_in21k@176+vit_small_patch14_dinov2.lvd142m@112
  deskew: false
privacy:
  clip: 1.0
optimization:
  lr: ${fediod.per_record:1.0,0.02}
target: 0.88
