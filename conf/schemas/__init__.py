"""Typed schemas, so that a misspelt key or a wrong type fails at once. Values are in the YAML."""

from importlib.metadata import entry_points

from hydra.core.config_store import ConfigStore

from fediod.conf.schemas import classification, deployment, detection, training


def register_schemas() -> None:
    for module in (training, detection, classification, deployment):
        for schema in module.SCHEMAS:
            ConfigStore.instance().store(schema.__name__.lower(), schema, group="schema")
    for name in entry_points(group="fediod.mechanisms").names:
        ConfigStore.instance().store(name, {"mechanism": name}, group="privacy")
