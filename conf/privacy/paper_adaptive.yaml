# No formal guarantee: epsilon is the paper's nominal figure for the first upload.
mechanism: paper_adaptive
schedule: # the paper gives no values
  _target_: fediod.AdaptiveSigma
  factor: 0.95
  threshold: 100
