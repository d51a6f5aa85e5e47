"""Each peer's plausible settings for a workload. A short trial chooses among them."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.contenders import Peer, Setting, in_words
from benchmarks.environment import CORES


@dataclass(frozen=True, eq=False)
class Candidates:
    name: str
    module: str
    settings: Sequence[Setting]
    trial_rounds: int

    def fastest(self, peer: Peer) -> Setting:
        def seconds_per_round(setting: Setting) -> float:
            seconds = peer.but(**setting, rounds=self.trial_rounds).measure().seconds_per_round
            print(f"  trial of {self.name}, {in_words(setting)}: {seconds:.3f} s", file=sys.stderr)
            return seconds

        return min(self.settings, key=seconds_per_round)


_PFL = ("pfl", "benchmarks.peers.run_pfl")
_RANKS_OR_THREADS = [{"ranks": CORES, "threads": 1}, {"ranks": 1, "threads": CORES}]
PFL_W1 = Candidates(*_PFL, _RANKS_OR_THREADS, trial_rounds=6)
PFL_W2 = Candidates(*_PFL, _RANKS_OR_THREADS, trial_rounds=2)

_FLOWER = ("Flower", "benchmarks.peers.flower")
_ACTORS = {"actors": CORES, "threads": 1}
FLOWER_W1 = Candidates(
    *_FLOWER, [_ACTORS | {"clipping": side} for side in ("client", "server")], trial_rounds=3
)
FLOWER_W2 = Candidates(*_FLOWER, [_ACTORS, {"actors": 1, "threads": CORES}], trial_rounds=2)
FLOWER_W3 = Candidates(
    *_FLOWER, [_ACTORS | {"grad_sample_mode": mode} for mode in ("ew", "hooks")], trial_rounds=6
)

CENTRAL = Candidates(
    "central", "benchmarks.central", [{"loader_workers": n} for n in (0, 1)], trial_rounds=2
)
