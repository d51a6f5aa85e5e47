"""The defaults follow the way in which the mechanism clips."""

import pytest
from hydra import compose, initialize_config_module

from fediod import Detector
from fediod.conf.resolvers import register_resolvers
from fediod.conf.schemas import register_schemas
from fediod.privacy.laplace import Laplace
from fediod.privacy.registry import look_up
from fediod.wiring import build, choose_trainable


class OwnNoise(Laplace):
    name = "own"
    norm = 1.5


def configure(*overrides):
    register_schemas()
    register_resolvers()
    with initialize_config_module("fediod.conf", version_base="1.3"):
        return compose("train", list(overrides))


def trained_weights(config):
    module = Detector(["insulator", "defect"])
    choose_trainable(module, list(config.trainable))
    return sum(weight.numel() for weight in module.parameters() if weight.requires_grad)


@pytest.mark.parametrize(
    ("data", "few", "many"), [("synthetic", 16, 9504), ("cplid", 16, 9504), ("folder", 34, 12210)]
)
def test_laplace_trains_far_fewer_weights(data, few, many):
    assert trained_weights(configure(f"data={data}", "privacy=laplace")) == few
    for name in ("gaussian", "adaptive_sigma", "adaptive_clip"):
        assert trained_weights(configure(f"data={data}", f"privacy={name}")) == many


def test_a_plug_in_that_clips_below_l2_gets_the_defaults_of_laplace():
    laplace, own = configure("data=cplid", "privacy=laplace"), configure("data=cplid")
    assert own.optimization != laplace.optimization
    own.privacy.mechanism = {"_target_": f"{__name__}.OwnNoise"}
    for key in ("trainable", "optimization", "federation", "data"):
        assert own[key] == laplace[key]


@pytest.mark.parametrize(
    "overrides",
    [
        ["privacy=paper_laplace"],
        ["privacy=laplace", "privacy.unit=client"],
        ["privacy=laplace", "weights=null"],
    ],
)
def test_other_uses_of_laplace_train_every_weight(overrides):
    assert configure(*overrides).trainable == ["*"]


@pytest.mark.parametrize("name", ["adaptive_sigma", "adaptive_clip"])
def test_a_schedule_has_the_same_defaults_in_yaml_and_in_python(name):
    assert build(configure(f"privacy={name}").privacy.schedule) == look_up(name).schedule
