defaults:
  - schema/audit@_here_
  - quiet_hydra
  - _self_
  - privacy: gaussian
  - encryption: none

canaries: 2000
confidence: 0.95

# One round on all the records is the easiest to attack. Others test sampling and composition.
sampling_rate: 1.0
federation:
  clients: 5 # per client, each canary is a client
  rounds: 1
  local_steps: 1
  fraction: 1.0

out: runs/audit_${now:%Y-%m-%d_%H-%M-%S}

hydra:
  run:
    dir: ${out}
  sweep:
    dir: ${out}
    subdir: ${fediod.folder_name:${hydra.job.override_dirname}}
  job:
    config:
      override_dirname:
        exclude_keys: [out]
