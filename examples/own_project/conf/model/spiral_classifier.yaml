_target_: spirals.SpiralClassifier
hidden: 32
lr: 0.02
