_target_: fediod.TopK
fraction: 0.05
