# @package _global_
# Shared by the detection data sets. Of two values, the first is for per-record privacy.
# With fediod.l1, it is for per-record noise that clips in L1, such as Laplace.
weights: public

# The norm layers' scales and shifts are 9,504 weights that reach every layer. In L1 they would
# share one clip between them and drown, so only 16 scales of an early layer train.
trainable: ${fediod.if:${weights},${fediod.l1:['*.stages.0.1.through.0.norm.weight'],${fediod.per_record:['*.norm.*'],['*']}},['*']}

optimization:
  name: ${fediod.per_record:sgd,adamw}
  momentum: ${fediod.l1:0.0,${fediod.per_record:0.8,0.9}}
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
  check_val_every_n_epoch: ${fediod.l1:2,${fediod.per_record:4,2}}
