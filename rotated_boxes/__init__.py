"""Geometry of rotated rectangles.

A box is `(x, y, length, width, angle)`: its centre in pixels (origin at the image's top left
corner, y down), its long and short side, and the angle of the long side in degrees within
(-90, 90], positive when the side rises to the right. This is the only convention in fediod.
"""
