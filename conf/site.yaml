defaults:
  - schema/site@_here_
  - quiet_hydra
  - _self_

name: ??? # as given to `fediod keys site=NAME`
server: ??? # HOST:PORT
keys: keys # the folder of NAME.key and server.crt

data:
  root: null # the folder of your images and labels
  labels: "*" # a pattern for the label files' paths, if an image has several
  class_names: null # null takes them from the files

budget: # of each image, over all runs
  epsilon: 3.0
  delta: 1e-5
ledger: null # a file; null is .fediod/ledger.json in data.root

allow: # what a server may ask for
  mechanisms: [gaussian, laplace, adaptive_clip] # none and paper_* give up the guarantee
  backbones: [] # timm models, besides the detector's own
  image_size: 1024
  batch_size: 256
  local_steps: 1000 # in a round
  message_mb: 64

pace: 5 # under a guarantee, an update leaves a multiple of so many seconds after its request
patience: 90 # seconds to keep trying a server that turns the site away

trainer:
  accelerator: auto
  devices: 1
  precision: ${fediod.fastest_precision:}
