_target_: fediod.Quantize
bits: 4
