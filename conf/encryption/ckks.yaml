# @package _global_
# The server only adds ciphertexts. Needs the ckks extra.
encryption: ckks
