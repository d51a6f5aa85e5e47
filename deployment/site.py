"""A site, which trusts nobody: a request in, an answer out, and the ledger in between."""

import math
import time
import traceback

from lightning import Trainer

from fediod.deployment import wire
from fediod.deployment.allowed import Allowed
from fediod.deployment.assignment import Assignment
from fediod.deployment.photos import Photos
from fediod.federation.messages import Compressed, Reply
from fediod.privacy.site_ledger import SiteLedger


class Site:
    """Under a guarantee, an update leaves a multiple of `pace` seconds after it was asked for."""

    def __init__(
        self, photos: Photos, ledger: SiteLedger, allowed: Allowed, trainer: Trainer, pace: float
    ) -> None:
        # Either would fail only in a round that has been charged.
        if not 0 <= pace < math.inf:
            raise ValueError(f"pace must be finite and at least 0, not {pace}.")
        if trainer.precision not in ("32-true", "bf16-mixed"):
            raise ValueError(f"A site trains in 32-true or bf16-mixed, not {trainer.precision}.")
        self._photos, self._ledger, self._allowed = photos, ledger, allowed
        self._trainer, self._pace = trainer, pace
        self._assignment: Assignment | None = None

    def answer(self, content: bytes) -> bytes:
        try:
            request, tensors = wire.unpack(content, wire.REQUESTS, self._allowed.message_mb * 10**6)
            if isinstance(request, wire.Hello):
                return wire.pack(wire.Size(records=len(self._photos)))
            if isinstance(request, wire.Terms):
                return self._accept(request, tensors)
            return self._take(request, tensors)
        except ValueError as error:
            say(f"Refused: {error}")
            return wire.refuse(str(error))
        except Exception:  # its message may tell of the data or the machine
            traceback.print_exc()
            return wire.refuse("It failed, and its own output says why.")

    def _accept(self, terms: wire.Terms, state: wire.Tensors) -> bytes:
        self._assignment = None
        assignment = Assignment(terms, state, self._photos, self._allowed, self._trainer)
        if assignment.plan.privacy.is_sound and terms.is_new:
            self._ledger.check(assignment.releases(0))
        self._assignment = assignment
        say(f"Accepted a run of {terms.rounds} rounds with privacy={terms.mechanism}.")
        return wire.pack(wire.Accepted())

    def _take(self, turn: wire.Turn, weights: wire.Tensors) -> bytes:
        assignment, at, asked = self._assignment, turn.round_index, time.monotonic()
        if assignment is None or assignment.terms.run != turn.run:
            return wire.pack(wire.NeedsTerms())
        assignment.check(turn, weights)
        if is_sound := assignment.plan.privacy.is_sound:
            self._ledger.charge(assignment.releases(at, at + 1), assignment.releases(at))
        else:
            self._ledger.note_unprotected()
        say(f"Round {at + 1} of {assignment.plan.rounds}. {self._ledger}")
        try:
            return _pack(assignment.train(turn, weights))
        except ValueError as error:  # unlike a refusal, it has seen the photos
            raise RuntimeError("Training failed.") from error
        finally:
            if is_sound and self._pace:  # the time taken follows the size of the secret sample
                time.sleep(-(time.monotonic() - asked) % self._pace)


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), wire.printable(text), flush=True)


def _pack(reply: Reply) -> bytes:
    header = wire.Update(metrics={k: v for k, v in reply.metrics.items() if math.isfinite(v)})
    if isinstance(update := reply.update, Compressed):
        tensors = {"update": update.rest, "compressed": wire.as_tensor(update.parameters)}
        return wire.pack(header, tensors)
    return wire.pack(header, {"update": reply.plain})
