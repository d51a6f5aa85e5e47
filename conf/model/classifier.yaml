defaults:
  - /schema/classifier@_here_

channels: 1
side: 28
network: tanh_cnn # or linear, mlp, pfl_cnn, opacus_cnn
