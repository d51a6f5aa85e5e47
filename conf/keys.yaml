defaults:
  - schema/keys@_here_
  - quiet_hydra
  - _self_

server: null # the host name or address by which sites reach it, or a list of them
site: null # a site's name
out: keys
