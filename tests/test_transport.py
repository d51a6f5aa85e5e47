"""Compression, and the simulated network."""

import zlib
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch.callbacks import LambdaCallback

from fediod import Network, Privacy, Quantize, Shares, Threshold, TopK
from toys import Net, Probe, Silent, fit

pytestmark = pytest.mark.filterwarnings("ignore:The noise will drown", "ignore:Too few usable")
codecs = pytest.mark.parametrize("codec", [TopK(), Threshold(), Quantize(bits=3)])


def round_trip(codec, values, seed=0):
    return codec.decode(codec.encode(values, np.random.default_rng(seed)), len(values))


def test_sparse_codecs_keep_the_large_values():
    values = torch.tensor([0.5, -8, 0, 1, 4, 0, 0, 0, 0, 0])
    assert round_trip(TopK(fraction=0.3), values)[:5].tolist() == [0, -8, 0, 1, 4]
    assert round_trip(Threshold(threshold=1), values)[:5].tolist() == [0, -8, 0, 0, 4]
    assert not round_trip(Threshold(), torch.zeros(9)).any()


@given(st.integers(1, 1500), st.integers(1, 8), st.integers(0, 9))
def test_a_quantised_value_is_within_one_step(size, bits, seed):
    values = torch.randn(size, generator=torch.Generator().manual_seed(seed))
    step = (values.max() - values.min()) / (2**bits - 1)
    assert (round_trip(Quantize(bits=bits), values) - values).abs().max() <= step + 1e-5


def test_quantisation_has_no_bias():
    values = torch.rand(50)
    mean = torch.stack([round_trip(Quantize(bits=1), values, seed) for seed in range(1000)]).mean(0)
    assert (mean - values).abs().max() < 0.06


@codecs
@given(content=st.binary(max_size=200))
def test_any_bytes_decode_to_the_right_size_or_are_refused(codec, content):
    good = codec.encode(torch.arange(20.0), np.random.default_rng(0))
    for bad in (content, good + content, good[: len(content)], zlib.compress(bytes(10**5))):
        with suppress(ValueError):
            assert codec.decode(bad, 20).shape == (20,)


@codecs
def test_a_divergence_survives_compression(codec):
    assert round_trip(codec, torch.tensor([1, torch.nan, 2])).isnan().any()


@pytest.mark.parametrize("codec", [TopK(fraction=0.25), Threshold()])
def test_error_feedback_sends_the_small_values_in_the_end(codec):
    record = torch.tensor([[1, 0.5, 0.25, 0.25]])
    fit(probe := Probe(4), record, compression=codec, rounds=30)
    assert (probe.released - 30 * record[0]).abs().max() < 3


@codecs
def test_traffic_is_the_bytes_that_were_encoded(codec):
    record = torch.randn(1, 5000)
    trainer = fit(Probe(5000), record, compression=codec)
    encoded = len(codec.encode(-record[0], np.random.default_rng(0)))
    assert trainer.callback_metrics["upload_mb"] * 1e6 == pytest.approx(encoded)
    assert encoded < 20_000 / 10


def test_compression_comes_after_the_noise_and_spares_the_buffers():
    privacy, codec = Privacy(noise_seed=0), TopK(fraction=0.1)
    fit(dense := Probe(100), torch.eye(100), privacy=privacy, batch=100)
    fit(sparse := Probe(100), torch.eye(100), privacy=privacy, batch=100, compression=codec)
    torch.testing.assert_close(
        sparse.released, round_trip(codec, dense.released), rtol=0.01, atol=0
    )

    fit(plain := Net(batch_norm=True))
    fit(squeezed := Net(batch_norm=True), compression=codec)
    torch.testing.assert_close(dict(squeezed.named_buffers()), dict(plain.named_buffers()))


def test_the_clock_adds_latency_transfer_and_work_and_a_deadline_cuts_off_the_slow():
    network = {"latency_ms": 500, "bandwidth_mbps": 0.0032, "records_per_second": 2}
    options = {"clients": 2, "partition": Shares([1, 4])}
    trainer = fit(Probe(100), torch.ones(10, 100), network=Network(**network), **options)
    assert trainer.callback_metrics["simulated_seconds"] == pytest.approx(1 + 2 + 8 / 2)

    trainer = fit(
        probe := Probe(100), torch.eye(100)[:10], network=Network(**network, deadline=5), **options
    )
    assert (trainer.callback_metrics["simulated_seconds"], trainer.callback_metrics["lost"]) == (
        5,
        1,
    )
    assert probe.released[probe.released != 0].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(("fault", "uploads"), [("packet_loss", 1), ("dropout", 0.7)])
def test_losses_come_at_their_rate(fault, uploads):
    trainer = fit(probe := Probe(400), torch.eye(400), clients=400, network=Network(**{fault: 0.3}))
    assert float((probe.released == 0).float().mean()) == pytest.approx(0.3, abs=0.06)
    assert float(probe.released.sum()) == pytest.approx(1)
    assert trainer.callback_metrics["upload_mb"] == pytest.approx(0.64 * uploads, rel=0.1)


def test_a_lost_upload_stays_charged():
    fit(
        probe := Probe(1),
        torch.ones(1, 1),
        privacy=Privacy(Silent()),
        rounds=10,
        network=Network(packet_loss=0.5),
    )
    assert probe.released.item() < probe.privacy_spent.releases[0].count == 10


def test_distributed_noise_is_whole_in_every_round_that_is_released():
    sums, probe = [], Probe(4000)
    note = LambdaCallback(
        on_train_epoch_end=lambda t, m: sums.append(
            (m.released.clone(), 4 - t.callback_metrics["lost"])
        )
    )
    privacy = Privacy(trust="distributed", dropouts=1, noise_seed=0)
    options = {
        "network": Network(packet_loss=0.3),
        "encryption": "ckks",
        "trainer": {"callbacks": [note]},
    }
    fit(probe, torch.zeros(4, 4000), privacy=privacy, clients=4, rounds=10, **options)
    sigma, before = probe.privacy_spent.releases[0].noise_multiplier, 0
    for after, survivors in sums:
        expected = sigma * (survivors / 2) ** 0.5 if survivors >= 3 else 0
        assert float((after - before).std() * survivors) == pytest.approx(float(expected), rel=0.05)
        before = after
    assert {2, 3, 4} <= {int(survivors) for _, survivors in sums}
