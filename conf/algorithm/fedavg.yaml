_target_: fediod.FedAvg
server_lr: 1.0
server_momentum: 0.0
