"""The shipped recipes, up to the point where they would read data."""

import pytest
from hydra import compose, initialize_config_module
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from fediod.conf.resolvers import register_resolvers
from fediod.conf.schemas import register_schemas
from fediod.wiring import build_strategy
from toys import REPOSITORY

EXPERIMENTS = sorted(path.stem for path in (REPOSITORY / "conf/experiment").glob("*.yaml"))


@pytest.fixture(autouse=True)
def _hydra():
    register_schemas()
    register_resolvers()
    with initialize_config_module("fediod.conf", version_base="1.3"):
        yield


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_resolves_with_each_value_of_its_grid(name):
    recipe = f"experiment={name}"
    grid = compose("train", [recipe], return_hydra_config=True).hydra.sweeper.params or {}
    swept = OverridesParser.create().parse_overrides([f"{key}={grid[key]}" for key in grid])
    cells = [[f"{o.key_or_group}={value}"] for o in swept for value in o.sweep_string_iterator()]
    for cell in cells or [[]]:
        config = compose("train", [recipe, *cell])
        OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        build_strategy(config, ledger_path=None)
