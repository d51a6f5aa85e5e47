# @package _global_
defaults:
  - detector

federation:
  rounds: ${fediod.l1:20,${fediod.per_record:40,10}}
  local_steps: ${fediod.per_record:1,10}
data:
  batch_size: ${fediod.per_record:30,8}
optimization:
  lr: ${fediod.l1:2.0,${fediod.per_record:0.3,0.0005}}
