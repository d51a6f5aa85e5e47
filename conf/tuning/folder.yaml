# @package _global_
defaults:
  - cplid

# The outputs of classes that the starting model doesn't know have to be learnt.
trainable: ${fediod.if:${weights},${fediod.per_record:['*.norm.*','head.classes.*'],['*']},['*']}

federation:
  clients: ${fediod.if:${fediod.sites:},${fediod.sites:},5}
  partition: ${fediod.if:${fediod.sites:},natural,iid}
