defaults:
  - schema/evaluate@_here_
  - quiet_hydra
  - _self_
  - model: detector # used only for weights of your own module: built-in ones describe themselves
  - data: synthetic

weights: ??? # a model.safetensors, or `public`
turn: 0 # degrees by which to turn a detector's test images
out: runs/evaluate_${now:%Y-%m-%d_%H-%M-%S}
trainer:
  accelerator: auto
  devices: 1
