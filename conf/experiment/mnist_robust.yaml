# @package _global_
# MNIST on 20 skewed clients, with a defence against 20% of faulty ones. Add attack=NAME.
# Of two values, the first is for per-record privacy.
defaults:
  - override /data: mnist
  - override /privacy: none
  - override /aggregator: trimmed_mean

model:
  features: scattering
  deskew: true
privacy:
  clip: 6.0
aggregator:
  # Noised updates lie nearer to a forged average than to each other, so mixing would favour it.
  mixing: ${fediod.per_record:none,nearest}
  # Noise hides some faulty values among the honest ones, so more must be trimmed.
  tolerance: ${fediod.per_record:0.4,0.2}
federation:
  clients: 20
  partition: dirichlet
  alpha: 0.5
  rounds: 40
  local_steps: ${fediod.per_record:1,5}
data:
  batch_size: ${fediod.per_record:256,32}
optimization:
  lr: ${fediod.per_record:0.06,0.003}
trainer:
  check_val_every_n_epoch: 2
