# @package _global_
defaults:
  - override /privacy: gaussian
