_target_: fediod.SignFlip
fraction: 0.2
scale: 4.0
