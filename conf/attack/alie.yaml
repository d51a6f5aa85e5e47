_target_: fediod.Alie
fraction: 0.2
z: 1.5 # null takes the paper's formula, which is weaker for few clients
