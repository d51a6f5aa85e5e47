# @package _global_
# The same work in five sites of 1:1:2:2:4, with no noise.
defaults:
  - cplid_central

federation:
  clients: 5
  partition: paper
# An average of short local runs moves less far than one long run.
optimization:
  lr: 0.01
algorithm:
  server_momentum: 0.5
