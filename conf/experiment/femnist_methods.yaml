# @package _global_
# mnist_methods on FEMNIST. Run with -m. Needs the ckks extra.
defaults:
  - mnist_methods
  - _self_
  - override /data: femnist

# 20 whole writers a client: under local trust, the noise would drown one writer's few images.
federation:
  clients: 10
  partition: natural
data:
  batch_size: ${fediod.per_record:512,32}
optimization:
  lr: ${fediod.per_record:0.12,0.01}
target: 0.8
