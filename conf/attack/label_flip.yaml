_target_: fediod.LabelFlip
fraction: 0.2
