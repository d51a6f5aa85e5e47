_target_: fediod.Threshold
threshold: 2.0 # times the root mean square of the update
