# @package _global_
defaults:
  - detector

# Laplace noise is cheapest in a few steps on all of the records.
federation:
  rounds: ${fediod.l1:4,20}
  local_steps: ${fediod.per_record:1,null}
data:
  batch_size: ${fediod.l1:120,${fediod.per_record:30,8}}
optimization:
  lr: ${fediod.l1:2.0,${fediod.per_record:0.1,0.0005}}
