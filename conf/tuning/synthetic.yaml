# @package _global_
defaults:
  - detector
