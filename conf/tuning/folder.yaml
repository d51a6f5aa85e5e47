# @package _global_
defaults:
  - cplid

# The outputs of classes that the starting model doesn't know have to be learnt. In L1,
# only their biases are few enough.
trainable: ${fediod.if:${weights},${fediod.l1:['*.stages.0.1.through.0.norm.weight','head.classes.*.bias'],${fediod.per_record:['*.norm.*','head.classes.*'],['*']}},['*']}

federation:
  clients: ${fediod.if:${fediod.sites:},${fediod.sites:},5}
  partition: ${fediod.if:${fediod.sites:},natural,iid}
