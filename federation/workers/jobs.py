"""A worker's part of a round, and what it hands back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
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
    states: ClientStates = field(default_factory=dict)


Handler = Callable[[Job], Outcome]


@dataclass(frozen=True)
class Runner:
    """Runs a job's clients, and takes their replies over the network to the server's intake."""

    half: ClientHalf
    intake: Intake

    def __call__(self, job: Job) -> Outcome:
        tally, before = Tally(), [replace(client) for client in job.clients]
        self.intake.receive(self._arrivals(job, tally), job.broadcast, tally)
        accepted, states = set(tally.senders) - set(tally.rejected), {}
        for client, earlier in zip(job.clients, before, strict=True):
            if client.index not in accepted:  # these two must stay in step with the server
                client.control, client.residual = earlier.control, earlier.residual
            kept = {
                k: value for k, value in vars(client).items() if k != "index" and value is not None
            }
            if kept:
                states[client.index] = kept
        return Outcome(tally, states)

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

    def exchange(self, broadcast: Broadcast, cohort: Sequence[int]) -> Tally:
        here = [c for c in cohort if not self.network.is_away(self.plan, broadcast.round_index, c)]
        clients = [Client(index, **self.states.get(index, {})) for index in here]
        with isolated_globals():
            outcome = self.handler(Job(broadcast, clients))
        self.states.update(outcome.states)
        if len(here) < len(cohort) and self.network.deadline:
            outcome.tally.seconds = self.network.deadline
        return outcome.tally
