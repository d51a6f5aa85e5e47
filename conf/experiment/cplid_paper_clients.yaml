# @package _global_
# 1 to 5 clients, in the paper's shares: Table 3 of Zhang et al. Run with -m.
defaults:
  - cplid_paper

hydra:
  sweeper:
    params:
      federation.clients: 1,2,3,4,5
