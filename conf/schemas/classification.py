"""The classifiers and their data."""

from dataclasses import dataclass

from omegaconf import MISSING

from fediod.conf.schemas.training import Model


@dataclass
class ClassificationData:
    root: str | None = None
    batch_size: int = 32
    train_images: int | None = None


@dataclass
class Mnist(ClassificationData):
    _target_: str = "fediod.MnistData"


@dataclass
class Cifar10(ClassificationData):
    _target_: str = "fediod.Cifar10Data"


@dataclass
class Cifar100(ClassificationData):
    _target_: str = "fediod.Cifar100Data"


@dataclass
class Femnist:
    _target_: str = "fediod.FemnistData"
    root: str | None = None
    batch_size: int = 32
    writers: int = MISSING


@dataclass
class Classifier(Model):
    _target_: str = "fediod.Classifier"
    channels: int = MISSING
    side: int = MISSING
    network: str | None = MISSING
    features: str | None = MISSING
    deskew: bool = MISSING


SCHEMAS = (
    Mnist,
    Cifar10,
    Cifar100,
    Femnist,
    Classifier,
)
