defaults:
  - /schema/classifier@_here_

channels: 1
side: 28
network: null # tanh_cnn on pixels, linear on features; or mlp, pfl_cnn, opacus_cnn
features: null # fixed, in place of pixels: scattering, or a timm model as NAME@SIDE; join several by +
deskew: false # stand handwriting upright before scattering
