"""The classifiers and their data."""

from dataclasses import dataclass

from omegaconf import MISSING

from fediod.conf.schemas.training import Model


@dataclass
class Mnist:
    _target_: str = "fediod.MnistData"
    root: str | None = None
    batch_size: int = 32


@dataclass
class Classifier(Model):
    _target_: str = "fediod.Classifier"
    channels: int = MISSING
    side: int = MISSING


SCHEMAS = (
    Mnist,
    Classifier,
)
