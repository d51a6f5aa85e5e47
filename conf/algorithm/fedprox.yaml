_target_: fediod.FedProx
server_lr: 1.0
server_momentum: 0.0
mu: 0.01
