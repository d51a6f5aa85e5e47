_target_: fediod.FedAdam
server_lr: 0.01
server_momentum: 0.9
beta2: 0.99
tau: 1e-3
