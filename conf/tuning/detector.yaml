# @package _global_
# Shared by the detection data sets. Of two values, the first is for per-record privacy.
weights: public

# The norm layers' scales and shifts are 9,504 weights that reach every layer.
trainable: ${fediod.if:${weights},${fediod.per_record:['*.norm.*'],['*']},['*']}

optimization:
  name: ${fediod.per_record:sgd,adamw}
  momentum: ${fediod.per_record:0.8,0.9}
  cooldown: ${fediod.per_record:1.0,0.7}

# So few weights can't overfit, and augmentation would only thin out the signal.
data:
  augmentation:
    rotation_chance: ${fediod.per_record:0,0.25}
    flip: ${fediod.per_record:0,0.5}
    scale: ${fediod.per_record:0,0.25}
    shift: ${fediod.per_record:0,0.1}
    colour: ${fediod.per_record:0,0.3}

trainer:
  check_val_every_n_epoch: ${fediod.per_record:4,2}
