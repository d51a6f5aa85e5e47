defaults:
  - schema/report@_here_
  - quiet_hydra
  - _self_

runs: ??? # a folder with runs anywhere below it
metric: null # a test score such as ap50/defect; null takes each task's first
target: null # a validation score of that metric, to time the runs to; null takes the runs' own
out: ${runs}/report
