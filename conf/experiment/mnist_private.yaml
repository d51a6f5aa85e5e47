# @package _global_
# MNIST at a total epsilon of 1 per record, with no pre-training. Needs the ckks extra.
defaults:
  - override /data: mnist
  - override /privacy: gaussian
  - override /encryption: ckks

model:
  features: scattering
  deskew: true
privacy:
  epsilon: 1.0
  trust: distributed
  clip: 6.0
federation:
  clients: 10
  partition: dirichlet
  alpha: 0.5
  rounds: 200
  local_steps: 1
data:
  batch_size: 410
optimization:
  lr: 0.04
trainer:
  check_val_every_n_epoch: 20
