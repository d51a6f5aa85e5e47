# @package _global_
# The recipe as it stands: FedAvg with no privacy.
