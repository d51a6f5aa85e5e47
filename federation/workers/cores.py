"""A worker process for each CPU core. Small models are far faster so than with shared threads."""

import gc
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from threading import Thread

import torch

from fediod.federation.workers.jobs import Handler, Job, Outcome
from fediod.federation.workers.pool import Channel, Elsewhere, Here, Worker, serve

# In a fork, collecting the parent's garbage could wait for threads that the fork lacks.
if sys.platform == "linux":
    os.register_at_fork(after_in_child=gc.freeze)


def core_workers(handler: Handler, asked: int | None, clients: int) -> list[Worker]:
    """This process and forks of it, which share torch's threads out between them."""
    # Forking is unsafe on macOS, and autograd refuses it once it has threads for a GPU.
    can_fork = sys.platform == "linux" and not torch.accelerator.device_count()
    can_fork &= not multiprocessing.current_process().daemon
    cores = torch.get_num_threads()
    if (count := min(asked or cores, clients)) == 1 or not can_fork:
        return [Here(handler)]
    handler = _WithThreads(handler, max(cores // count, 1))
    return [Here(handler), *(Forked(handler) for _ in range(count - 1))]


@dataclass(frozen=True)
class _WithThreads:
    handler: Handler
    threads: int

    def __call__(self, job: Job) -> Outcome:
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            return self.handler(job)
        finally:
            torch.set_num_threads(before)


class Forked(Elsewhere):
    """It has the data and a replica already, so only jobs and outcomes are copied."""

    def __init__(self, handler: Handler) -> None:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        self._process = context.Process(target=_live, args=(theirs, handler), daemon=True)
        self._process.start()
        theirs.close()
        super().__init__(ours, "A worker process, which may have run out of memory,")

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def _live(channel: Channel, handler: Handler) -> None:
    def work() -> None:
        with suppress(OSError, EOFError):
            serve(channel, handler)
        os._exit(1)

    for stop in (signal.SIGINT, signal.SIGTERM):  # when to stop is for the parent to decide
        signal.signal(stop, signal.SIG_IGN)
    # In the forking thread, OpenMP would wait for threads that the fork left behind.
    Thread(target=work, daemon=True).start()
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
