"""Real sites as the server's clients. Whatever they answer is checked before it is used."""

import time
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import torch
from tqdm import tqdm

from fediod.deployment import wire
from fediod.federation.intake import Intake
from fediod.federation.messages import Broadcast, Compressed, Reply
from fediod.federation.tally import Tally

Heard = tuple[wire.Answer | None, wire.Tensors]  # None if the site said nothing in time
_Result = TypeVar("_Result")


class Link(Protocol):
    names: list[str]  # of the sites, in the order of their client indices
    most_bytes: int

    def online(self) -> set[int]: ...

    def ask(self, site: int, content: bytes) -> bytes | None:
        """The answer, or None if the site goes away or misses the deadline."""


def gather(link: Link, wait: float) -> tuple[int, ...]:
    """Wait for all the sites, and return their sizes."""
    _await(link, len(link.names), wait)
    everyone = range(len(link.names))
    heard = _each(lambda site: _ask(link, site, wire.pack(wire.Hello())), everyone)
    _insist(link, dict(enumerate(heard)), wire.Size)
    return tuple(answer.records for answer, _ in heard if isinstance(answer, wire.Size))


class RemoteClients:
    """`state` gives the model's tensors, and `wait` is how long to bear with too few sites."""

    def __init__(
        self,
        link: Link,
        terms: wire.Terms,
        state: Callable[[], wire.Tensors],
        intake: Intake,
        quorum: int,
        wait: float,
    ) -> None:
        self._link, self._terms, self._state, self._intake = link, terms, state, intake
        self._quorum, self._wait = quorum, wait
        self._round = 0
        self._last_used: dict[int, int] = {}  # a round for each site
        self._last_rejected: dict[int, int] = {}

    def offer(self, is_new: bool) -> None:
        """Every site must accept the run before any of them spends on it."""
        heard = _each(lambda site: self._offer(site, is_new), range(len(self._link.names)))
        _insist(self._link, dict(enumerate(heard)), wire.Accepted)

    def exchange(self, broadcast: Broadcast, cohort: Sequence[int]) -> Tally:
        link, tally = self._link, Tally()
        online = _await(link, self._quorum, self._wait)
        asked = [site for site in cohort if site in online]
        heard = dict(zip(asked, _each(lambda s: self._turn(s, broadcast), asked), strict=True))
        self._round = broadcast.round_index
        if sum(isinstance(a, wire.Refusal) for a, _ in heard.values()) == len(link.names):
            _insist(link, heard, wire.Update)
        replies = []
        for site in cohort:
            answer, tensors = heard.get(site, (None, {}))
            if isinstance(answer, wire.Update):
                replies.append(self._reply(site, answer, tensors))
            else:
                warnings.warn(f"{_complaint(link, site, answer)} The run goes on.", stacklevel=1)
        tally.download_bytes = len(asked) * broadcast.nbytes
        tally.upload_bytes = sum(reply.update.nbytes for reply in replies)
        self._intake.receive(replies, broadcast, tally)
        return tally

    def acknowledge(self, used: Collection[int], rejected: Collection[int]) -> None:
        self._last_used |= dict.fromkeys(used, self._round)
        self._last_rejected |= dict.fromkeys(rejected, self._round)

    def _offer(self, site: int, is_new: bool) -> Heard:
        own = {"client": site, "local_steps": self._intake.plan.steps(site), "is_new": is_new}
        terms = self._terms.model_copy(update=own)
        return _ask(self._link, site, wire.pack(terms, self._state()))

    def _turn(self, site: int, broadcast: Broadcast) -> Heard:
        turn = wire.Turn(
            run=self._terms.run,
            round_index=broadcast.round_index,
            clip=broadcast.level.clip,
            multiplier=broadcast.level.multiplier,
            last_used=self._last_used.get(site),
            last_rejected=self._last_rejected.get(site),
        )
        heard = _ask(self._link, site, content := wire.pack(turn, broadcast.weights))
        if isinstance(heard[0], wire.NeedsTerms):
            heard = self._offer(site, is_new=False)
            if isinstance(heard[0], wire.Accepted):
                tqdm.write(f"The site {self._link.names[site]} has rejoined.")
                heard = _ask(self._link, site, content)
        return heard

    def _reply(self, site: int, answer: wire.Update, tensors: wire.Tensors) -> Reply:
        """The intake turns away what has the wrong shape, as an empty update has."""
        metrics = {} if self._intake.plan.privacy.is_sound else answer.metrics
        update, compressed = tensors.get("update"), tensors.get("compressed")
        if update is None or update.dtype != self._intake.layout.dtype:
            return Reply(site, torch.empty(0), {})
        if compressed is not None and compressed.dtype == torch.uint8:
            return Reply(site, Compressed(wire.as_bytes(compressed), update), metrics)
        return Reply(site, update, metrics)


def _ask(link: Link, site: int, content: bytes) -> Heard:
    if len(content) > link.most_bytes:
        raise ValueError(f"The model takes {len(content) / 1e6:.0f} MB: raise link.message_mb.")
    if (answer := link.ask(site, content)) is None:
        return None, {}
    try:
        return wire.unpack(answer, wire.ANSWERS, link.most_bytes)
    except ValueError as error:
        return wire.Refusal(reason=wire.printable(str(error))), {}


def _each(talk: Callable[[int], _Result], sites: Collection[int]) -> list[_Result]:
    threads = ThreadPoolExecutor(len(sites) or 1)
    try:
        return list(threads.map(talk, sites))
    finally:
        threads.shutdown(wait=False)  # after Ctrl-C, they end when the link closes


def _await(link: Link, count: int, seconds: float) -> set[int]:
    """The sites that are online, once there are `count` of them."""
    deadline, told = time.monotonic() + seconds, ""
    while len(online := link.online()) < count:
        absent = _names(link, set(range(len(link.names))) - online)
        if time.monotonic() > deadline:
            raise ConnectionError(f"After link.wait={seconds:g} seconds, still missing: {absent}.")
        if absent != told:
            tqdm.write(f"Waiting for {(told := absent)}.")
        time.sleep(0.2)
    return online


def _insist(link: Link, heard: dict[int, Heard], kind: type[wire.Header]) -> None:
    faults = [_complaint(link, s, a) for s, (a, _) in heard.items() if not isinstance(a, kind)]
    if faults:
        raise ValueError("\n  ".join(["The run can't go ahead:", *faults]))


def _complaint(link: Link, site: int, answer: wire.Answer | None) -> str:
    if isinstance(answer, wire.Refusal):
        return f"The site {link.names[site]} refuses: {wire.printable(answer.reason)}"
    return f"The site {link.names[site]} gave no {'usable ' * bool(answer)}answer."


def _names(link: Link, sites: Iterable[int]) -> str:
    return ", ".join(link.names[site] for site in sorted(sites))
