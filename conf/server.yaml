defaults:
  - train
  - _self_
  - override schema@_global_: server

link:
  listen: 0.0.0.0:9092
  keys: keys # the folder of server.key, server.crt and each site's NAME.pub
  wait: 3600 # seconds for all the sites to join, and later for enough of them to return
  deadline: 900 # seconds for a site to answer, after which its round goes on without it
  message_mb: 64
