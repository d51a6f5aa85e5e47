# @package _global_
defaults:
  - mnist

# Of two values, the first is for per-record privacy.
federation:
  clients: ${data.writers}
  partition: natural
  rounds: ${fediod.per_record:60,20}
data:
  batch_size: ${fediod.per_record:32,16}
optimization:
  lr: ${fediod.per_record:0.5,0.02}
