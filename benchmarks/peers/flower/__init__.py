"""Flower's simulator. This check runs before either half imports Flower or Ray."""

import socket
import sys

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("Ray and Flower call outside addresses. Start them with python -m benchmarks.")
