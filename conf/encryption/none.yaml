# @package _global_
encryption: none
