"""The batched path against the plain one."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset, default_collate

from fediod import Classifier, Detector, SyntheticData
from fediod.datamodules.detection import collate_detections
from fediod.federation.batch_norm import fix_statistics
from fediod.federation.record_gradients import Batched, OneAtATime, choose_gradients, flat_rows
from fediod.federation.records import Records
from fediod.federation.replica import ClientTrainer, Replica
from fediod.wiring import choose_trainable
from toys import Net, blobs


def replica_of(module):
    replica = Replica(module, ClientTrainer(max_epochs=1))
    fix_statistics(replica.module)
    return replica


def choose(replica, collate, public):
    return choose_gradients(replica, Records(blobs(), collate, 1, False, False), public)


def assert_batched_equals_single(module, data, collate):
    replica = replica_of(module)
    sample = (Records(data, collate, 1, False, False), np.arange(len(data)), range(len(data)))
    batched = choose(replica, collate, data)
    assert isinstance(batched, Batched)
    with torch.no_grad():  # it must follow the replica's weights as they train
        for weight in replica.module.parameters():
            weight.mul_(1.05 if weight.requires_grad else 1)
    alone = flat_rows(OneAtATime(replica)(*sample))
    together = flat_rows(batched(*sample))
    assert ((together - alone).norm(dim=1) < 1e-4 * alone.norm(dim=1)).all()


@pytest.mark.parametrize("attention", ["cbam", "se", "eca"])
@pytest.mark.parametrize("trainable", ["*", "*.norm.*"])
def test_the_detector(attention, trainable):
    detector = Detector(["insulator", "defect"], attention=attention)
    choose_trainable(detector, [trainable])
    data = SyntheticData(train_images=3, image_size=96).load("train")
    assert_batched_equals_single(detector, data, collate_detections)


def test_the_classifier_over_several_blocks():
    data = TensorDataset(torch.rand(70, 1, 28, 28), torch.arange(70) % 2)
    assert_batched_equals_single(Classifier(["a", "b"]), data, default_collate)


class Declared(Net):
    independent_records = True


@pytest.mark.parametrize("kind", [Net, type("Heir", (Declared,), {})])
def test_a_module_that_does_not_itself_declare_goes_a_record_at_a_time(kind):
    assert isinstance(choose(replica_of(kind()), default_collate, blobs()), OneAtATime)


def test_a_collate_function_or_hook_that_might_sometimes_mix_records_is_not_trusted():
    class Hooked(Net):
        independent_records = True

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch

    for module, collate in (
        (Declared(), lambda b: default_collate(b)),
        (Hooked(), default_collate),
    ):
        with pytest.warns(UserWarning, match="one at a time"):
            assert isinstance(choose(replica_of(module), collate, blobs()), OneAtATime)


@pytest.mark.parametrize(
    ("layer", "public"),
    [
        (nn.Softmax(dim=0), blobs()),
        (nn.BatchNorm1d(8, track_running_stats=False), blobs()),
        (nn.Identity(), None),
    ],
)
def test_a_declaration_that_cannot_be_confirmed_is_not_believed(layer, public):
    net = Declared()
    net.layers[1] = layer
    with pytest.warns(UserWarning, match="one at a time"):
        assert isinstance(choose(replica_of(net), default_collate, public), OneAtATime)


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = nn.Parameter(torch.rand(8))

    def forward(self, features):
        return self.factor * features


@pytest.mark.parametrize(
    "layer",
    [nn.ReLU(inplace=True), nn.LayerNorm(8), Scale(), nn.Sequential(*[nn.Linear(8, 8)] * 2)],
)
def test_in_place_unknown_and_repeated_layers(layer):
    net = Declared()
    net.layers[1] = layer
    assert_batched_equals_single(net, blobs(20), default_collate)
