"""Dealing a round's clients out to workers."""

import heapq
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import torch

from fediod.federation.client import Client
from fediod.federation.workers.jobs import Handler, Job, Outcome
from fediod.federation.workers.wire import pack, unpack

Pending = Callable[[], Outcome]


class Worker(Protocol):
    def start(self, job: Job) -> Pending:
        """Begin the job, and return a function that waits for its outcome."""

    def close(self) -> None: ...


class Pool:
    """Gives each worker about as many records. The same job is always dealt in the same way."""

    def __init__(self, workers: Sequence[Worker], work: Callable[[int], float]) -> None:
        self._workers, self._work = workers, work

    def __call__(self, job: Job) -> Outcome:
        hands = zip(self._workers, self._deal(job.clients), strict=True)
        pending = [worker.start(Job(job.broadcast, hand)) for worker, hand in hands if hand]
        merged = Outcome()
        for wait in pending:
            outcome = wait()
            merged.tally.merge(outcome.tally)
            merged.clients += outcome.clients
        return merged

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _deal(self, clients: list[Client]) -> list[list[Client]]:
        hands: list[list[Client]] = [[] for _ in self._workers]
        loads = [(0.0, number) for number in range(len(hands))]
        for client in sorted(clients, key=lambda client: -self._work(client.index)):
            load, lightest = loads[0]
            hands[lightest].append(client)
            heapq.heapreplace(loads, (load + self._work(client.index), lightest))
        return hands


class Here:
    """Works in the caller's thread, once the others have started. It comes first in a pool."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    def start(self, job: Job) -> Pending:
        return lambda: self._handler(job)

    def close(self) -> None:
        pass


class OnDevice:
    """A thread that keeps one GPU busy."""

    def __init__(self, handler: Handler, device: torch.device) -> None:
        index = device.index if device.type == "cuda" else -1  # -1 selects nothing
        self._handler = handler
        self._thread = ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(index,))

    def start(self, job: Job) -> Pending:
        return self._thread.submit(self._handler, job).result

    def close(self) -> None:
        self._thread.shutdown()


class Channel(Protocol):
    """A line to another process of this run. It raises OSError or EOFError once that is gone."""

    def send_bytes(self, content: bytes, /) -> None: ...

    def recv_bytes(self) -> bytes: ...


class Elsewhere:
    """A process that runs `serve` at the other end of a channel."""

    def __init__(self, channel: Channel, name: str) -> None:
        self._channel, self._name = channel, name

    def start(self, job: Job) -> Pending:
        try:
            self._channel.send_bytes(pack(job))
        except OSError as error:
            raise self._lost() from error
        return self._receive

    def _receive(self) -> Outcome:
        try:
            answer: Outcome | Exception = unpack(self._channel.recv_bytes())
        except (OSError, EOFError) as error:
            raise self._lost() from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _lost(self) -> ConnectionError:
        return ConnectionError(f"{self._name} is gone. Resume the run from its last checkpoint.")


def serve(channel: Channel, handler: Handler) -> None:
    """Answer jobs until an empty message comes."""
    while content := channel.recv_bytes():
        try:
            answer = pack(handler(unpack(content)))
        except Exception as error:
            answer = _portable(error)
        channel.send_bytes(answer)


def _portable(error: Exception) -> bytes:
    error.add_note(f"In a worker:\n{traceback.format_exc()}")
    try:
        unpack(content := pack(error))
    except Exception:  # not every exception survives pickling
        return pack(RuntimeError(traceback.format_exc()))
    return content
