# @package _global_
# Benchmark: pfl-research's CIFAR-10 network and clients, with no privacy.
defaults:
  - /tuning/plain_sgd@_global_
  - override /data: cifar10
  - override /privacy: none

model:
  network: pfl_cnn
data:
  train_images: 50000
  batch_size: 10
federation:
  clients: 1000
  fraction: 0.05
trainer:
  precision: ${fediod.fastest_precision:}
