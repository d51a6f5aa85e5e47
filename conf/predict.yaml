defaults:
  - schema/predict@_here_
  - quiet_hydra
  - _self_

weights: ??? # a detector's model.safetensors, or `public`
source: ??? # an image, or a folder of them
min_score: 0.25
bfloat16: false # faster where the hardware has it, with slightly other scores and corners
drawings: reduced # or full, which is slower on large photos, or none
labels: null # dota or yolo: also write the detections as a data set
out: runs/predict_${now:%Y-%m-%d_%H-%M-%S}
