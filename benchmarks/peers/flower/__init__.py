"""Flower's simulator. This check runs before either half imports Flower or Ray."""

from benchmarks.peers import require_no_network

require_no_network("Ray and Flower")
