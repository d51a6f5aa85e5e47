# @package _global_
# Benchmark: many small clients, with per-client privacy at a trusted server.
defaults:
  - /tuning/plain_sgd@_global_
  - override /data: mnist
  - override /privacy: gaussian

model:
  network: mlp
data:
  train_images: 60000
  batch_size: 10
privacy:
  unit: client
  trust: central
federation:
  clients: 1000
  fraction: 0.1
