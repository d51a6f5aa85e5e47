mechanism: adaptive_clip
schedule:
  _target_: fediod.AdaptiveClip
  quantile: 0.5
  rate: 0.6
  share: 0.05
