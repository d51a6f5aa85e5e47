# @package _global_
# A trusted server adds the noise once, where each client would add its own.
defaults:
  - override /privacy: gaussian

privacy:
  trust: central
