"""What one site's records have spent, over all the runs that any server has asked of it.

A server picks each run's noise after it has seen the earlier runs. Composed privacy loss
distributions are not known to hold under such choices, but sums of epsilons and of deltas do. So a
run reserves a share of both for all its releases before the first one, and is never refunded.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from boltons.fileutils import atomic_save
from filelock import FileLock, Timeout

from fediod.privacy.accounting import Release, accountant_for
from fediod.privacy.mechanism import Mechanism
from fediod.privacy.registry import look_up

FORMAT = 1
_ROUNDING = 1e-9


@dataclass
class Reservation:
    releases: Release
    epsilon: float
    delta: float
    made: int = 0  # of those releases


class SiteLedger:
    """The budget is the owner's to change. What was spent stays, whatever it is changed to."""

    def __init__(self, path: Path, epsilon: float, delta: float) -> None:
        self._path, self._epsilon, self._delta = path, epsilon, delta
        self.reservations: list[Reservation] = []
        self.unprotected_rounds = 0
        if path.exists():
            self._load()

    @classmethod
    @contextmanager
    def locked(cls, path: Path, epsilon: float, delta: float) -> Iterator[Self]:
        """Two processes with one ledger would spend its budget twice."""
        path = path.resolve()
        try:
            lock = FileLock(f"{path}.lock").acquire(blocking=False)
        except Timeout as error:
            raise ValueError(f"Another process is using the ledger {path}.") from error
        with lock:
            ledger = cls(path, epsilon, delta)
            ledger._save()  # so that it is found, and known to be writable, before any run
            yield ledger

    def check(self, run: Release) -> None:
        """Raise ValueError unless all of these releases can be paid for."""
        self._shortfall(run)

    def charge(self, turn: Release, rest_of_run: Release) -> None:
        """Put a turn on disk. If nothing is reserved for it, reserve for the rest of its run."""
        is_reserved = self._unused(turn) >= turn.count
        self.reservations += self._shortfall(turn if is_reserved else rest_of_run)
        due = turn.count
        for reservation in self._matching(turn):
            paid = min(due, reservation.releases.count - reservation.made)
            reservation.made, due = reservation.made + paid, due - paid
        assert due == 0, "the rest of a run includes its turn"
        self._save()

    def note_unprotected(self) -> None:
        self.unprotected_rounds += 1
        self._save()

    def __str__(self) -> str:
        if self.unprotected_rounds:
            return f"No epsilon holds. Updates sent with no guarantee: {self.unprotected_rounds}."
        epsilon, delta = self._reserved()
        return (
            f"Reserved: epsilon {epsilon:.3g} of {self._epsilon:g}, "
            f"delta {delta:.3g} of {self._delta:g}."
        )

    def _reserved(self) -> tuple[float, float]:
        return sum(r.epsilon for r in self.reservations), sum(r.delta for r in self.reservations)

    def _matching(self, like: Release) -> list[Reservation]:
        return [r for r in self.reservations if replace(r.releases, count=like.count) == like]

    def _unused(self, like: Release) -> int:
        return sum(r.releases.count - r.made for r in self._matching(like))

    def _shortfall(self, run: Release) -> list[Reservation]:
        """The reservation that `run` still needs, if any."""
        epsilon, delta = self._reserved()
        left = 1 - max(epsilon / self._epsilon, delta / self._delta)
        if left < -2 * _ROUNDING:  # its owner has lowered it
            raise ValueError(f"Any update could overspend the site's budget. {self}")
        needed = replace(run, count=run.count - self._unused(run))
        if needed.count <= 0:
            return []
        mechanism = look_up(run.distribution).method
        assert isinstance(mechanism, Mechanism)
        share = accountant_for(mechanism, self._epsilon, self._delta).share(needed)
        if not share <= left + _ROUNDING:
            price = f"{share:.1%}" if share <= 1 else "more than all"
            raise ValueError(
                f"The run would overspend the site's budget of epsilon {self._epsilon:g} at delta "
                f"{self._delta:g}: it needs {price} of it, and {max(left, 0):.1%} is left."
            )
        return [Reservation(needed, share * self._epsilon, share * self._delta)]

    def _save(self) -> None:
        content = {
            "format": FORMAT,
            "unprotected_rounds": self.unprotected_rounds,
            "reservations": [asdict(reservation) for reservation in self.reservations],
        }
        with atomic_save(str(self._path), overwrite_part=True) as file:
            file.write(json.dumps(content, indent=2).encode())
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # or a power cut could bring the old file back
        finally:
            os.close(folder)

    def _load(self) -> None:
        try:
            content = json.loads(self._path.read_bytes())
            if content["format"] == FORMAT:
                self.unprotected_rounds = content["unprotected_rounds"]
                self.reservations = [
                    Reservation(**entry | {"releases": Release(**entry["releases"])})
                    for entry in content["reservations"]
                ]
                return
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{self._path} is damaged, so what was spent is unknown.") from error
        raise ValueError(f"{self._path} has format {content['format']}: upgrade fediod.")
