# Ignored, so that a grid over compression can vary them.
fraction: null
threshold: null
bits: null
