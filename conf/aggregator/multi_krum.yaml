_target_: fediod.MultiKrum
tolerance: 0.2 # the share of a round's clients that may be faulty
mixing: nearest # or bucketing, none
score: original # or paper
