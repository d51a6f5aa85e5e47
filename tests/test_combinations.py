"""Every combination of the round's parts either trains, or is refused before it does."""

import itertools
import random

import pytest

import fediod
from fediod import FederatedStrategy, Privacy
from fediod.federation.compatibility import CONFLICTS
from toys import REPOSITORY, TINY_SCENES, Net, blobs, fit, markdown_table, weights

pytestmark = pytest.mark.filterwarnings("ignore:The noise will drown")
CHOICES = {
    "mechanism": [
        "none",
        "gaussian",
        "laplace",
        "adaptive_sigma",
        "adaptive_clip",
        "paper_laplace",
        "paper_gaussian",
        "paper_adaptive",
    ],
    "unit": ["record", "client"],
    "trust": ["local", "distributed", "central"],
    "local_steps": [1, 2],
    "algorithm": [fediod.FedAvg(), fediod.FedProx(), fediod.Scaffold(), fediod.FedAdam()],
    "aggregator": [
        None,
        fediod.Krum(),
        fediod.MultiKrum(),
        fediod.Median(),
        fediod.TrimmedMean(),
        fediod.AdaptiveWeighted(),
    ],
    "compression": [None, fediod.TopK(), fediod.Threshold(), fediod.Quantize()],
    "encryption": ["none", "ckks"],
}


def options_of(values):
    mechanism, unit, trust = values[:3]
    privacy = Privacy(mechanism, unit=unit, trust=trust, epsilon=20)
    return dict(
        zip(list(CHOICES)[3:], values[3:], strict=True), privacy=privacy, clients=5, workers=1
    )


def test_each_is_refused_with_a_reason_or_accepted_and_every_accepted_pair_trains():
    accepted, refusals = [], set()
    for values in itertools.product(*CHOICES.values()):
        try:
            FederatedStrategy(**options_of(values))
            accepted.append(values)
        except ValueError as error:
            refusals.add(str(error))
    assert all(any(c.reason in text and c.remedy in text for c in CONFLICTS) for text in refusals)

    def pairs(values):
        return set(itertools.combinations(enumerate(values), 2))

    random.Random(0).shuffle(accepted)
    waiting = {values: pairs(values) for values in accepted}
    untried = set().union(*waiting.values())
    while untried:
        values = max(waiting, key=lambda values: len(waiting[values] & untried))
        untried -= waiting.pop(values)
        start = weights(net := Net(batch_norm=True))
        trainer = fit(net, blobs(20), batch=4, rounds=2, **options_of(values))
        assert not trainer.callback_metrics["rejected"], values
        assert weights(net).isfinite().all(), values
        assert not weights(net).equal(start), values


def test_the_docs_print_the_same_rules():
    rows = [(c.one, "; ".join(c.others), c.reason, c.remedy) for c in CONFLICTS]
    table = markdown_table(("With", "These are refused", "Because", "Instead"), rows)
    assert table in (REPOSITORY / "docs" / "federation.md").read_text()


@pytest.mark.parametrize(
    "parts",
    [
        "privacy=none algorithm=scaffold compression=quantize attack=label_flip network=moderate",
        "algorithm=fedadam aggregator=multi_krum compression=topk attack=alie",
    ],
)
def test_the_parts_serve_the_detector_too(parts, cli, summary):
    small = ("federation.clients=5", "federation.local_steps=1", "data.image_size=96", "out=run")
    outcome = cli("train", *TINY_SCENES, *small, *parts.split())
    assert outcome.code == 0, outcome.err
    assert "left out" not in outcome.err
    assert summary("run")["rounds"] == 2
