# @package _global_
# metrics.csv alone. Every run writes it, whatever its logger.
logger: null
