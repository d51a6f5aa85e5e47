# @package _global_
# Hydra writes no files of its own into a run's folder, so it can't overwrite a finished run.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: .
  callbacks: # a sweep carries on past a failed job, so this gives its exit status
    failures:
      _target_: fediod.runs.sweep.NameFailures
  help:
    app_name: fediod ${hydra.job.config_name}
    template: |
      Usage: ${hydra.help.app_name} [KEY=VALUE ...] [-m]

      The settings, with your overrides applied:

      $CONFIG
