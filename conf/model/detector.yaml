defaults:
  - /schema/detector@_here_

size: "n" # or s
attention: cbam # or se, eca, none
backbone: null # a timm model's name
image_size: ${oc.select:data.image_size,384} # stored with the weights, for predict
angles: true # false drops the angle head, and boxes and labels are level
angle_smoothing: 4.0 # degrees; 0 gives the paper's hard labels
