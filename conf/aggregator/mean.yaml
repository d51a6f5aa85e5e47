# @package _global_
aggregator: null
