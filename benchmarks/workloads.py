"""What is compared with what."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from benchmarks import ROOT, settings
from benchmarks.comparison import Comparison, Ratio
from benchmarks.contenders import Fediod, Peer, Setting
from benchmarks.detection.duel import Duel
from benchmarks.environment import peers_python
from benchmarks.large_photos import LargePhotos
from benchmarks.process import run_isolated

_LOADERS = {"mnist": "MnistData", "cifar10": "Cifar10Data", "cplid": "CplidData"}
_SHORT_EVALUATION = ("data.val_images=16", "data.test_images=32")
# Every image is seen in the first round, so that later rounds don't time the drawing of scenes.
_AN_EPOCH_A_ROUND = (
    "federation.clients=5",
    "federation.local_steps=null",
    "federation.local_epochs=1",
    "data.train_images=120",
    "data.batch_size=8",
)


@dataclass
class Bench:
    """The command line's options, and what the workloads share."""

    scratch: Path
    data: Path | None
    peers: Path | None
    rounds: int | None
    keep: Path | None
    _fastest: dict[settings.Candidates, Setting] = field(default_factory=dict)

    def fediod(self, rounds: int, *arguments: str) -> Fediod:
        return Fediod("fediod", [f"federation.rounds={self.rounds or rounds}", *arguments])

    def data_root(self, name: str) -> str:
        """Without a folder, fetch the data now: the measured commands have no network."""
        if self.data:
            return f"data.root='{self.data / name}'"
        fetch = f"import fediod; fediod.{_LOADERS[name]}().prepare_data()"
        subprocess.run([sys.executable, "-c", fetch], check=True)
        return "data.root=null"

    def reference(self, ours: Fediod, for_peers: bool = True) -> Path:
        """An unmeasured run of ours, whose settings and noise the others repeat."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        print(f"  reference run: {' '.join(ours.arguments)}", file=sys.stderr)
        ours.train(folder)
        if for_peers:
            run_isolated([sys.executable, "-m", "benchmarks.handover", folder])
        return folder

    def peer(self, candidates: settings.Candidates, reference: Path) -> Peer:
        python = Path(sys.executable) if candidates is settings.CENTRAL else self.peers_python
        peer = Peer(candidates.name, python, candidates.module, reference, {})
        if candidates not in self._fastest:
            self._fastest[candidates] = candidates.fastest(peer)
        return peer.but(**self._fastest[candidates])

    @cached_property
    def peers_python(self) -> Path:
        return peers_python(self.peers)


def w1(bench: Bench) -> Iterator[Comparison]:
    ours = bench.fediod(8, "experiment=w1", bench.data_root("mnist"))
    reference = bench.reference(ours)
    pfl = bench.peer(settings.PFL_W1, reference)
    flower = bench.peer(settings.FLOWER_W1, reference)
    yield Comparison("w1: many small clients", [Ratio(pfl, ours), Ratio(flower, ours)])


def w2(bench: Bench) -> Iterator[Comparison]:
    recipe = bench.fediod(3, "experiment=w2", bench.data_root("cifar10"))
    ours = recipe.but("fediod", "trainer.precision=32-true")
    ours_bf16 = recipe.but("fediod bf16", "trainer.precision=bf16-mixed")
    reference = bench.reference(ours)
    pfl = bench.peer(settings.PFL_W2, reference)
    pfl_bf16 = replace(pfl.but(bf16=True), name="pfl bf16")
    flower = bench.peer(settings.FLOWER_W2, reference)
    in_bf16 = [Ratio(other, ours_bf16) for other in (ours, pfl, pfl_bf16)]
    yield Comparison("w2: pfl's CIFAR-10 CNN", [Ratio(pfl, ours), Ratio(flower, ours), *in_bf16])


def w3(bench: Bench) -> Iterator[Comparison]:
    ours = bench.fediod(8, "experiment=w3", bench.data_root("mnist"))
    flower = bench.peer(settings.FLOWER_W3, bench.reference(ours))
    yield Comparison("w3: per-record DP, with Opacus in Flower", [Ratio(flower, ours)])


def sweep(bench: Bench) -> Iterator[Comparison]:
    grid = ("privacy.epsilon=1,3,8", "privacy.clip=0.5,1", "optimization.lr=0.05,0.1")
    ours = bench.fediod(2, "experiment=w1", bench.data_root("mnist"), *grid, "-m")
    flower = bench.peer(settings.FLOWER_W1, bench.reference(ours))
    yield Comparison("sweep: 12 short runs of w1", [Ratio(flower, ours, "seconds")])


def detector(bench: Bench) -> Iterator[Comparison]:
    ours = bench.fediod(3, "privacy=none", *_AN_EPOCH_A_ROUND, *_SHORT_EVALUATION)
    central = bench.peer(settings.CENTRAL, bench.reference(ours, for_peers=False))
    yield Comparison("detector: 5 clients against central training", [Ratio(ours, central)])


def overhead(bench: Bench) -> Iterator[Comparison]:
    same_work = bench.fediod(3, "trainable=['*']", *_AN_EPOCH_A_ROUND, *_SHORT_EVALUATION)
    plain = same_work.but("no privacy", "privacy=none")
    private = same_work.but("per-client DP", "privacy=gaussian", "privacy.unit=client")
    yield Comparison("overhead: clipping and noise", [Ratio(private, plain)])

    default = bench.fediod(3, *_SHORT_EVALUATION)
    encrypted = default.but("CKKS", "encryption=ckks")
    yield Comparison("overhead: encryption", [Ratio(encrypted, default.but("default run"))])


def scale(bench: Bench) -> Iterator[Comparison]:
    def federation(clients: int, cohort: int, rounds: int) -> Fediod:
        arguments = [
            *("--config-dir=conf", "data=spirals", "data.records=200000"),
            *("privacy.unit=client", "privacy.trust=central"),
            "federation.keep_optimizer_state=false",
            f"federation.clients={clients}",
            f"federation.fraction={cohort / clients}",
            f"federation.rounds={rounds}",
        ]
        name = f"{cohort:,} of {clients:,} for {rounds} rounds"
        return Fediod(name, arguments, cwd=ROOT / "examples/own_project")

    rounds = bench.rounds or 3
    full = federation(100_000, 1000, rounds)
    ratios = [
        Ratio(full, federation(10_000, 1000, rounds), "peak_mb"),
        Ratio(federation(100_000, 1000, 4 * rounds), full, "peak_mb"),
        Ratio(full, federation(100_000, 250, rounds)),
    ]
    yield Comparison("scale: clients, rounds and cohort", ratios)


def photos(bench: Bench) -> Iterator[LargePhotos]:
    yield LargePhotos(bench.scratch)


def yolo(bench: Bench) -> Iterator[Duel]:
    rounds = [f"federation.rounds={bench.rounds}"] if bench.rounds else []
    ours = Fediod("fediod", ["experiment=cplid_scratch", bench.data_root("cplid"), *rounds])
    folder = (bench.keep or bench.scratch) / f"yolo-{bench.rounds or 'full'}"
    cplid = bench.data / "cplid" if bench.data else None
    yield Duel(ours, bench.peers_python, bench.rounds or 45, cplid, folder)


_QUICK = (w1, w2, w3, sweep, detector, overhead, scale, photos)
DEFAULT_WORKLOADS = [workload.__name__ for workload in _QUICK]
WORKLOADS: dict[str, Callable[[Bench], Iterator[Comparison | Duel | LargePhotos]]] = {
    workload.__name__: workload for workload in (*_QUICK, yolo)
}
