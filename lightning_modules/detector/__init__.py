"""The oriented YOLOv5 of Zhang et al., "DP-FedIOD", IEEE Access, 2024."""
