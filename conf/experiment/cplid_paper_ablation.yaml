# @package _global_
# Each kind of attention, with and without the angle head: Table 1 of Zhang et al. Run with -m.
defaults:
  - cplid_paper

# The starting model's own attention would favour CBAM.
fresh: ${fediod.if:${model.angles},['neck.attention.*'],['neck.attention.*','head.angles.*']}

hydra:
  sweeper:
    params:
      model.angles: false,true
      model.attention: none,se,eca,cbam
