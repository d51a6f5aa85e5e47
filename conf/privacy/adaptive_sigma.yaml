mechanism: adaptive_sigma
schedule:
  _target_: fediod.AdaptiveSigma
  factor: 0.95
  threshold: 0.1
  start: 1.2
