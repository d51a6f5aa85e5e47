_target_: fediod.AdaptiveWeighted
