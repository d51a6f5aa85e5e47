"""The label formats of annotation tools."""
