# @package _global_
# Of two values, the first is for per-record privacy.
federation:
  rounds: ${fediod.per_record:60,5}
  local_steps: ${fediod.per_record:1,null}
data:
  batch_size: ${fediod.per_record:256,32}
optimization:
  name: sgd
  lr: ${fediod.if:${oc.select:model.features,null},${fediod.per_record:0.1,0.001},${fediod.per_record:1.0,0.02}}
  cooldown: 0.5
trainer:
  precision: 32-true
  check_val_every_n_epoch: ${fediod.per_record:10,1}
