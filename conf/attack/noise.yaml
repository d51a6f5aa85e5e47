_target_: fediod.Noise
fraction: 0.2
scale: 20.0
