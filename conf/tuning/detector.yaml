# @package _global_
# Shared by the detection data sets. Of two values, the first is for per-record privacy.
weights: public
trainable: ${fediod.if:${weights},${fediod.per_record:['*.norm.*'],['*']},['*']}
federation:
  rounds: ${fediod.per_record:40,10}
  local_steps: ${fediod.per_record:1,null}
data:
  batch_size: ${fediod.per_record:64,8}
optimization:
  name: ${fediod.per_record:sgd,adamw}
  lr: ${fediod.per_record:0.1,0.0005}
  cooldown: 0.5
trainer:
  check_val_every_n_epoch: ${fediod.per_record:5,2}
