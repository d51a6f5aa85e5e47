# @package _global_
# The paper's noise: Table 4, Figures 11 and 12 of Zhang et al. Run with -m.
# The table ends at 3. The sweep goes on to where the model survives.
# The figures also vary the clients: add federation.clients=2,3,4,5.
defaults:
  - cplid_paper
  - override /privacy: paper_laplace

federation:
  clients: 2

hydra:
  sweeper:
    params:
      privacy.epsilon: 0.1,0.3,0.5,0.7,0.9,1.5,2,2.5,3,10,30,100,300,1000
