"""The programs that run in the peers' environment, which has no fediod."""

import socket
import sys


def require_no_network(peers: str) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit(f"{peers} can call outside addresses. Use python -m benchmarks.")
