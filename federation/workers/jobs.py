"""A worker's part of a round, and what it hands back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fediod.federation.aggregation import Tally
from fediod.federation.client import Client, ClientHalf
from fediod.federation.local_optimizer import OptimizerState
from fediod.federation.messages import Broadcast
from fediod.federation.seeding import isolated_globals


@dataclass(frozen=True)
class Job:
    broadcast: Broadcast
    clients: list[Client]  # their state travels, so any worker can run any client


@dataclass
class Outcome:
    tally: Tally = field(default_factory=Tally)
    states: dict[int, OptimizerState] = field(default_factory=dict)


Handler = Callable[[Job], Outcome]


@dataclass(frozen=True)
class Runner:
    """Runs a job's clients, and adds up their replies as they come."""

    half: ClientHalf
    keep_replies: bool

    def __call__(self, job: Job) -> Outcome:
        tally = Tally()
        for reply in self.half.respond(job.clients, job.broadcast):
            tally.add(reply, self.half.bench.plan.weight(reply.client), self.keep_replies)
        states = {c.index: c.optimizer_state for c in job.clients if c.optimizer_state}
        return Outcome(tally, states)


@dataclass(frozen=True)
class SimulatedClients:
    handler: Handler
    states: dict[int, OptimizerState]  # of the clients that have any

    def exchange(self, broadcast: Broadcast, cohort: Sequence[int]) -> Tally:
        clients = [Client(index, self.states.get(index)) for index in cohort]
        with isolated_globals():
            outcome = self.handler(Job(broadcast, clients))
        self.states.update(outcome.states)
        return outcome.tally
