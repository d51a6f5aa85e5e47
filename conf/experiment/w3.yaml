# @package _global_
# Benchmark: DP-SGD at each client, on the network of Opacus's MNIST example.
defaults:
  - /tuning/plain_sgd@_global_
  - override /data: mnist
  - override /privacy: gaussian

model:
  network: opacus_cnn
data:
  train_images: 6000
  batch_size: 60
federation:
  clients: 10
  local_steps: 10
