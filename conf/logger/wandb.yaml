defaults:
  - /schema/wandb@_here_

project: fediod
entity: null
group: null # null takes the name of the sweep's folder
tags: []
offline: false # a machine that isn't logged in is offline anyway
pictures: false # true uploads test images with their predictions
