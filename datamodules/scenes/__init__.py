"""Drawn aerial scenes of insulators, with exact labels."""
