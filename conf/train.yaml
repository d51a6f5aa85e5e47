defaults:
  - schema@_global_: train
  - quiet_hydra
  - _self_
  - model: detector
  - data: synthetic
  - privacy: gaussian
  - algorithm: fedavg
  - aggregator: mean
  - encryption: none
  - compression: none
  - attack: none
  - network: ideal
  - logger: csv
  - optional tuning: ${data} # rounds, rates and starting weights that suit the data
  - experiment: null

trainable: ["*"] # patterns of the parameter names that train
fresh: [] # patterns of those that start at random, whatever `weights` holds
target: null # a validation score; the summary says what it took to reach it

trainer: # arguments of Lightning's Trainer; add others as +trainer.NAME=VALUE
  accelerator: auto
  devices: 1
  precision: ${fediod.fastest_precision:}
  check_val_every_n_epoch: 1

out: runs/${now:%Y-%m-%d_%H-%M-%S}

hydra:
  run:
    dir: ${fediod.if:${resume},${resume},${out}}
  sweep:
    dir: ${out}
    subdir: ${fediod.folder_name:${hydra.job.override_dirname}}
  job:
    config:
      override_dirname:
        exclude_keys: # what changes no result, so that a cell keeps its folder
          - out
          - federation.workers
          - logger
          - logger.entity
          - logger.group
          - logger.offline
          - logger.pictures
          - logger.project
          - logger.tags
          - trainer.accelerator
          - trainer.devices
