# @package _global_
defaults:
  - detector

federation:
  rounds: 20
  local_steps: ${fediod.per_record:1,null}
data:
  batch_size: ${fediod.per_record:30,8}
optimization:
  lr: ${fediod.per_record:0.1,0.0005}
