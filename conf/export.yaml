defaults:
  - schema/export@_here_
  - quiet_hydra
  - _self_

weights: ??? # a detector's model.safetensors, or `public`
min_score: 0.25
out: null # the folder for model.onnx; null is that of the weights
