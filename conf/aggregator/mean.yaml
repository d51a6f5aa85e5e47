# Ignored, so that a grid over aggregators can vary them.
tolerance: null
mixing: null
