# @package _global_
defaults:
  - override /privacy: adaptive_sigma
