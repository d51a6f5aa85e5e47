defaults:
  - /schema/classifier@_here_

channels: 1
side: 28
