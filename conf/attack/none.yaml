fraction: 0.0 # ignored, so that a grid can vary it
