# @package _global_
federation:
  baseline: centralised
