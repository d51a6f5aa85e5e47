# @package _global_
federation:
  baseline: data_parallel
  rounds: 200 # of one step, for as many steps as the others' 40 rounds of 5
trainer:
  check_val_every_n_epoch: 10
