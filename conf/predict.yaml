defaults:
  - schema/predict@_here_
  - quiet_hydra
  - _self_

weights: ??? # a detector's model.safetensors, or `public`
source: ??? # an image, or a folder of them
min_score: 0.25
out: runs/predict_${now:%Y-%m-%d_%H-%M-%S}
