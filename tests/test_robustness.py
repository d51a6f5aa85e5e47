"""Aggregators, faulty clients, and replies that no client should send."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils.data import Subset

import fediod
from fediod import AdaptiveWeighted, Krum, Median, MultiKrum, Network, Privacy, TrimmedMean
from fediod.federation.attacks import with_flipped_labels
from fediod.federation.client import ClientHalf
from fediod.federation.messages import Compressed
from fediod.privacy.encryption import Ciphertext
from toys import SPIRALS, Net, Probe, Silent, accuracy, blobs, fit, released

pytestmark = pytest.mark.filterwarnings("ignore:The noise will drown", "ignore:Too few usable")


def aggregate(aggregator, values, sizes=None):
    updates = torch.tensor(values, dtype=torch.float32).reshape(len(values), -1)
    sizes = torch.tensor(sizes or [1.0] * len(values))
    return aggregator(updates, sizes, len(values), np.random.default_rng(0)).tolist()


@pytest.mark.parametrize(
    ("aggregator", "expected"),
    [
        (Median(mixing="none"), 4),
        (TrimmedMean(mixing="none"), (1 + 4 + 6) / 3),
        (Krum(mixing="none"), 1),  # squares to 2 neighbours: 17, 10, 13, 29 and more
        (Krum(mixing="none", score="paper"), 1),  # distances to 3: 11, 9, 9, 13 and more
        (MultiKrum(mixing="none"), 11 / 4),
        (TrimmedMean(mixing="nearest"), 11 / 4),
    ],
)
def test_rules_on_a_worked_case(aggregator, expected):
    assert aggregate(aggregator, [0, 1, 4, 6, 100]) == pytest.approx([expected])


def test_the_two_krum_scores_differ_as_defined():
    updates = torch.tensor([[0.0], [1], [4], [6], [100]])
    assert Krum().scores(updates, 1)[:4].tolist() == pytest.approx([17, 10, 13, 29])
    assert Krum(score="paper").scores(updates, 1)[:4].tolist() == pytest.approx([11, 9, 9, 13])


def test_buckets_are_pairs_and_an_even_median_is_a_midpoint():
    assert aggregate(Median(tolerance=0, mixing="bucketing"), [1, 2, 4, 9]) == [4]


def test_adaptive_weights_favour_large_and_typical_clients():
    weights = np.array([3 * (1 + 0.6), 4 * (1 + 0.8)])
    assert aggregate(AdaptiveWeighted(), [[1, 0], [0, 1]], [3.0, 4.0]) == pytest.approx(
        weights / weights.sum()
    )


@pytest.mark.parametrize(
    ("attack", "forged"),
    [
        (fediod.SignFlip(scale=2), -10),
        (fediod.InnerProduct(scale=2), -4),
        (fediod.Alie(z=1.5), 2 - 1.5),
        (fediod.Alie(z=None), 2 - 0.0),
    ],
)
def test_forgeries_follow_their_formulas(attack, forged):
    assert attack.forge(torch.tensor([[5.0]]), torch.tensor([[1.0], [3]]), None).item() == forged


def test_alies_own_z_is_that_of_its_paper():
    honest = torch.tensor([[-1.0], [1]]).repeat(13, 1)  # 50 clients, of which 24 are faulty
    assert fediod.Alie(z=None).forge(torch.zeros(24, 1), honest, None)[0].item() == pytest.approx(
        -1.43, abs=0.01
    )


@pytest.mark.parametrize("aggregator", [Krum(), MultiKrum(), Median(), TrimmedMean()])
@pytest.mark.parametrize("attack", [fediod.SignFlip(scale=8), fediod.InnerProduct(scale=8)])
def test_a_defence_holds_where_the_mean_falls(attack, aggregator):
    def score(aggregator):
        fit(
            net := Net(),
            blobs(200),
            clients=10,
            rounds=8,
            attack=attack,
            aggregator=aggregator,
            workers=1,
        )
        return accuracy(net, *blobs(400, seed=1).tensors)

    assert score(None) < 0.6 < 0.9 < score(aggregator)


def test_exactly_the_chosen_fraction_sends_noise():
    replies, attack = [], fediod.Noise(fraction=0.3, scale=5)
    fit(Probe(2000), torch.ones(10, 2000), clients=10, attack=attack, on_reply=replies.append)
    assert sorted(round(float(reply.update.std())) for reply in replies) == [0] * 7 + [5] * 3


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: Subset(data, range(len(data)))])
def test_flipped_labels_teach_the_opposite(wrap):
    (net := Net()).class_names = ["a", "b"]
    fit(net, wrap(blobs()), clients=10, rounds=9, attack=fediod.LabelFlip(fraction=0.9), workers=1)
    assert accuracy(net, *blobs(400, seed=1).tensors) < 0.2


def test_flipping_objects_keeps_their_boxes():
    records = [(0, torch.tensor([[0.0, 5, 6], [1, 7, 8]]))] * 2
    flipped = with_flipped_labels(records, np.array([1]), classes=2)
    assert [flipped[index][1].tolist() for index in (0, 1)] == [
        [[0, 5, 6], [1, 7, 8]],
        [[1, 5, 6], [0, 7, 8]],
    ]


def test_robust_rules_compare_gradient_sums_of_unequal_clients_fairly():
    options = {"clients": 5, "partition": fediod.Shares(), "aggregator": Median()}
    assert released(torch.ones(20, 1), Privacy(Silent()), **options).item() == pytest.approx(1)


def test_krum_is_refused_with_too_few_clients_and_skips_rounds_that_lose_them():
    with pytest.raises(ValueError, match="needs 5 updates, and a round has 4"):
        fit(Net(), clients=4, aggregator=Krum())
    rows = []
    note = LambdaCallback(on_train_epoch_end=lambda t, _: rows.append(dict(t.callback_metrics)))
    options = {
        "aggregator": Krum(),
        "network": Network(dropout=0.2),
        "trainer": {"callbacks": [note]},
    }
    trainer = fit(probe := Probe(1), torch.ones(5, 1), clients=5, rounds=12, **options)
    skipped = [bool(row["skipped"]) for row in rows]
    assert skipped == [bool(row["lost"]) for row in rows]
    assert 0 < probe.released.item() == pytest.approx(skipped.count(False))
    assert trainer.global_step == 12 > skipped.count(False)


BAD_UPDATES = [
    torch.full((3,), torch.nan),
    torch.full((3,), torch.inf),
    torch.full((3,), 1e6),
    torch.full((3,), 3e38),
    torch.ones(4),
    torch.ones(1),
    torch.ones(3, 1),
    torch.ones(3, dtype=torch.complex64),
    Compressed(b"junk", torch.zeros(0)),
    Ciphertext((b"junk",)),
]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aggregator": Median()},
        {"compression": fediod.TopK(fraction=1)},
        {"encryption": "ckks"},
        {"privacy": Privacy(Silent(), clip=2, trust="central")},
    ],
)
def test_a_bad_update_neither_poisons_nor_crashes_the_server(options, monkeypatch):
    def respond(half, clients, broadcast):
        bad = {"update": BAD_UPDATES[broadcast.round_index], "metrics": {"size": 1e9}}
        for reply in honest(half, clients, broadcast):
            yield replace(reply, **bad) if reply.client == 0 else reply

    honest, rounds = ClientHalf.respond, len(BAD_UPDATES)
    monkeypatch.setattr(ClientHalf, "respond", respond)
    with pytest.warns(UserWarning, match="is left out"):
        fit(probe := Probe(3), torch.ones(5, 3), clients=5, rounds=rounds, **options)
    step = 1 if "aggregator" in options else 4 / 5
    assert probe.released.tolist() == pytest.approx([rounds * step] * 3, abs=1e-3)


def test_a_client_that_diverged_once_comes_back():
    class Stumbling(Net):
        def training_step(self, batch, batch_idx):
            fault = torch.nan if self.current_epoch == 1 else 1
            return fault * super().training_step(batch, batch_idx)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    with pytest.warns(UserWarning, match="is left out"):
        assert fit(Stumbling(), rounds=3).callback_metrics["rejected"] == 0


def test_a_tiny_clients_noise_is_not_taken_for_an_attack():
    options = {"clients": 3, "partition": fediod.Shares([1, 500, 500]), "local_steps": 1}
    assert fit(Net(), blobs(1001), privacy=Privacy(), **options).callback_metrics["rejected"] == 0


def test_an_attack_with_no_attacker_and_a_deadline_for_nobody_are_refused():
    with pytest.raises(ValueError, match="of 5 clients is none"):
        fit(Net(), clients=5, attack=fediod.Alie(fraction=0.05))
    with pytest.raises(ValueError, match="No client can meet"):
        fit(Net(), network=Network(deadline=0.01))


@pytest.mark.parametrize("setting", ["attack.scale=abc", "compression.bits=4.5"])
def test_a_setting_of_the_wrong_type_is_named(setting, cli):
    outcome = cli("train", *SPIRALS, "attack=noise", "compression=quantize", setting)
    assert outcome.err.startswith(f"error: {setting.partition('=')[0]}: Value")
