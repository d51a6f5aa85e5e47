"""A worker's part of a round, and what it hands back."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fediod.federation.client import Client, ClientHalf
from fediod.federation.intake import Intake
from fediod.federation.messages import Broadcast, Reply
from fediod.federation.network import Network
from fediod.federation.plan import Plan
from fediod.federation.seeding import isolated_globals
from fediod.federation.tally import Tally

ClientStates = dict[int, dict[str, Any]]  # the fields of the clients that have any set


@dataclass(frozen=True)
class Job:
    broadcast: Broadcast
    clients: list[Client]  # their state travels, so any worker can run any client


@dataclass
class Outcome:
    tally: Tally = field(default_factory=Tally)
    clients: list[Client] = field(default_factory=list)  # as their turn left them


Handler = Callable[[Job], Outcome]


@dataclass(frozen=True)
class Runner:
    """Runs a job's clients, and takes their replies over the network to the server's intake."""

    half: ClientHalf
    intake: Intake

    def __call__(self, job: Job) -> Outcome:
        self.intake.receive(self._arrivals(job, tally := Tally()), job.broadcast, tally)
        return Outcome(tally, job.clients)

    def _arrivals(self, job: Job, tally: Tally) -> Iterator[Reply]:
        bench, broadcast = self.half.bench, job.broadcast
        for reply in self.half.respond(job.clients, broadcast):
            down, up = broadcast.nbytes, reply.update.nbytes
            tally.download_bytes += down
            tally.upload_bytes += up
            arrives, seconds = bench.federation.network.deliver(
                bench.plan, broadcast.round_index, reply.client, down + up
            )
            tally.seconds = max(tally.seconds, seconds)
            if arrives:
                yield reply


@dataclass(frozen=True)
class SimulatedClients:
    handler: Handler
    states: ClientStates
    plan: Plan
    network: Network
    _waiting: list[Client] = field(default_factory=list)

    def exchange(self, broadcast: Broadcast, cohort: Sequence[int]) -> Tally:
        here = [c for c in cohort if not self.network.is_away(self.plan, broadcast.round_index, c)]
        clients = [Client(index, **self.states.get(index, {})) for index in here]
        with isolated_globals():
            outcome = self.handler(Job(broadcast, clients))
        self._waiting[:] = outcome.clients
        if len(here) < len(cohort) and self.network.deadline:
            outcome.tally.seconds = self.network.deadline
        return outcome.tally

    def acknowledge(self, used: Collection[int], rejected: Collection[int]) -> None:
        for client in self._waiting:
            earlier = Client(client.index, **self.states.pop(client.index, {}))
            client.settle(earlier, used=client.index in used, rejected=client.index in rejected)
            state = {
                name: v for name, v in vars(client).items() if name != "index" and v is not None
            }
            if state:
                self.states[client.index] = state
        self._waiting.clear()
