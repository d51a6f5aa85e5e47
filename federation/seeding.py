"""The global generators, which augmentation and dropout draw from."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import RLock

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng

_LOCK = RLock()  # each GPU has a thread and a generator of its own, but they share the CPU's


def seed_globals(seed: int) -> None:
    """Seed them from 32 bits."""
    with _LOCK:
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed them, and keep other threads from doing so meanwhile."""
    with _LOCK:
        seed_globals(seed)
        yield


def python_generators() -> object:
    """The state of Python's generator and of NumPy's, to compare with a later one."""
    _, words, *position = np.random.get_state()
    return random.getstate(), bytes(np.asarray(words)), position


def isolated_globals() -> AbstractContextManager[None]:
    """Put them back afterwards, so that nothing of a client's lingers in them."""
    return isolate_rng(include_cuda=torch.cuda.is_initialized())
