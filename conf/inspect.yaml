defaults:
  - schema/inspect@_here_
  - quiet_hydra
  - _self_
  - model: detector # unused, but each data set chooses one
  - data: folder

pictures: 24 # how many images to draw, spread over the classes, sites and splits
out: runs/inspect_${now:%Y-%m-%d_%H-%M-%S}
