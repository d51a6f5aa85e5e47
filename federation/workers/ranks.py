"""Several machines. Rank 0 is the server, and every rank runs a part of the clients.

The group is a private one. In torch's default group, a user's metrics would wait at rank 0's
validation for ranks that never validate.
"""

import itertools
import os
from contextlib import suppress
from datetime import timedelta

import torch
import torch.distributed as dist
from lightning.pytorch.plugins.environments import ClusterEnvironment

from fediod.federation.workers.pool import Elsewhere

_JOIN_TIMEOUT = timedelta(minutes=10)
_ROUND_TIMEOUT = timedelta(hours=12)  # a rank that dies is noticed at once, by its connection
_fits = itertools.count()


class RankChannel:
    def __init__(self, group: "dist.ProcessGroupGloo", peer: int) -> None:
        self._group, self.peer = group, peer

    def send_bytes(self, content: bytes) -> None:
        self._transfer("send", torch.tensor([len(content)]))
        if content:
            self._transfer("send", torch.frombuffer(bytearray(content), dtype=torch.uint8))

    def recv_bytes(self) -> bytes:
        self._transfer("recv", size := torch.zeros(1, dtype=torch.long))
        content = torch.empty(int(size), dtype=torch.uint8)
        if len(content):
            self._transfer("recv", content)
        return content.numpy().tobytes()

    def _transfer(self, direction: str, tensor: torch.Tensor) -> None:
        try:
            getattr(self._group, direction)([tensor], self.peer, 0).wait(_ROUND_TIMEOUT)
        except RuntimeError as error:
            raise ConnectionError(f"The connection to rank {self.peer} is lost.") from error


class Rank(Elsewhere):
    def __init__(self, channel: RankChannel) -> None:
        super().__init__(channel, f"Rank {channel.peer}")

    def close(self) -> None:
        """Nothing: a rank is told of a good end, and learns of a bad one when its line drops."""

    def dismiss(self, result: bytes) -> None:
        with suppress(ConnectionError):  # its work is done
            self._channel.send_bytes(b"")
            self._channel.send_bytes(result)


def connect(cluster: ClusterEnvironment) -> list[RankChannel]:
    """At rank 0, a channel to each other rank. At those, the one to rank 0."""
    rank, size = cluster.global_rank(), cluster.world_size()
    if size == 1:
        return []
    os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port))
    store, _, _ = next(dist.rendezvous("env://", rank, size, timeout=_JOIN_TIMEOUT))
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)  # torchrun's store outlives it
    own_store = dist.PrefixStore(f"fediod/{attempt}/{next(_fits)}", store)
    group = dist.ProcessGroupGloo(own_store, rank, size, _JOIN_TIMEOUT)
    return [RankChannel(group, peer) for peer in ([0] if rank else range(1, size))]
