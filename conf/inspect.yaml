# Training's own settings, so that the clients drawn are those that a run would have.
defaults:
  - previews # first, because training's schema admits no new key after it
  - train
  - _self_

out: runs/inspect_${now:%Y-%m-%d_%H-%M-%S}

hydra:
  run:
    dir: .
