# @package _global_
compression: null
