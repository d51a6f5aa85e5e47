_target_: fediod.TrimmedMean
tolerance: 0.2 # the share of a round's clients that may be faulty
mixing: nearest # or bucketing, none
