"""Mechanisms, secure noise and accounting. Nothing here knows of Lightning or of any model."""
