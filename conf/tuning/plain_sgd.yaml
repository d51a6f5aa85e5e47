# @package _global_
# Shared by the benchmarks, whose peers train in the same way.
federation:
  rounds: 50
  local_steps: null
optimization:
  name: sgd
  lr: 0.1
  momentum: 0
  cooldown: 0
