# @package _global_
# The paper's noise and its KL divergence: Table 4 and Figure 11 of Zhang et al. Run with -m.
# The table ends at 3. The sweep goes on to where the model survives.
defaults:
  - cplid_paper
  - override /privacy: paper_laplace

federation:
  clients: 2

hydra:
  sweeper:
    params:
      privacy.epsilon: 0.1,0.5,1.5,3,30,100,300,1000
