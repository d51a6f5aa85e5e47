# @package _global_
# One site alone, on 10 to 60% of the photos: Figure 9 of Zhang et al. Run with -m.
defaults:
  - cplid_paper

federation:
  baseline: alone
  clients: 2
  partition: iid
  shares: [1, 9]

hydra:
  sweeper:
    params:
      federation.shares: "[1,9],[2,8],[3,7],[4,6],[6,4]"
