defaults:
  - classifier

channels: 3
side: 32
