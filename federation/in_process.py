"""Clients simulated in the server's process, one after another."""

from collections.abc import Iterator, Sequence

from fediod.federation.client import Client, LocalTraining
from fediod.federation.messages import Broadcast, Reply


class InProcessClients:
    def __init__(self, clients: Sequence[Client], training: LocalTraining) -> None:
        self._clients, self._training = clients, training

    def exchange(self, broadcast: Broadcast, cohort: Sequence[int]) -> Iterator[Reply]:
        for index in cohort:
            yield self._training.respond(self._clients[index], broadcast)
