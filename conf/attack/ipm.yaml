_target_: fediod.InnerProduct
fraction: 0.2
scale: 2.0
