"""Data sets, augmentation, and ways to split a data set between clients."""
