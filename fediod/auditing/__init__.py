"""An attack on the real training path, whose success bounds epsilon from below."""
