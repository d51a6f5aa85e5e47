"""Typed schemas, so that a misspelt key or a wrong type fails at once. Values are in the YAML."""

from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING


@dataclass
class Augmentation:
    _target_: str = "fediod.datamodules.augmentation.Augmentation"
    rotation: float = 180.0
    rotation_chance: float = 0.5
    flip: float = 0.5
    scale: float = 0.25
    shift: float = 0.1
    colour: float = 0.3
    repaint: float = 0.0


@dataclass
class DetectionData:
    batch_size: int = 8
    image_size: int = MISSING
    augmentation: Augmentation | None = field(default_factory=Augmentation)


@dataclass
class Synthetic(DetectionData):
    _target_: str = "fediod.SyntheticData"
    style: str = MISSING
    train_images: int = MISSING
    val_images: int = MISSING
    test_images: int = MISSING


@dataclass
class Cplid(DetectionData):
    _target_: str = "fediod.CplidData"
    root: str | None = None
    split: str = MISSING


@dataclass
class Mnist:
    _target_: str = "fediod.MnistData"
    root: str | None = None
    batch_size: int = 32


@dataclass
class Optimization:
    _target_: str = "fediod.Optimization"
    name: str = "adamw"
    lr: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 0.0
    warmup: float = 0.0
    cooldown: float = 0.0


@dataclass
class Model:
    class_names: list[str] | None = None  # None takes the data's
    optimization: Any = "${oc.select:optimization,null}"


@dataclass
class Detector(Model):
    _target_: str = "fediod.Detector"
    size: str = MISSING
    attention: str = MISSING
    backbone: str | None = MISSING
    image_size: int = MISSING
    angle_smoothing: float = MISSING


@dataclass
class Classifier(Model):
    _target_: str = "fediod.Classifier"
    channels: int = MISSING
    side: int = MISSING


@dataclass
class Privacy:
    mechanism: Any = MISSING  # a name in the registry, or a node with a _target_
    epsilon: float = 3.0
    delta: float = 1e-5
    unit: str = "record"
    trust: str = "local"
    clip: float = 1.0
    noise_seed: int | None = None
    public_data: bool = False


@dataclass
class Federation:
    clients: int = 5
    rounds: int = 10
    fraction: float = 1.0
    local_epochs: int = 1
    local_steps: int | None = None
    partition: str = "iid"
    shares: list[float] | None = None
    alpha: float = 0.5
    keep_optimizer_state: bool = True


@dataclass
class Wandb:
    project: str = MISSING
    entity: str | None = MISSING
    group: str | None = MISSING
    tags: list[str] = MISSING
    offline: bool = MISSING
    pictures: bool = MISSING


@dataclass
class Train:
    data: Any = MISSING
    model: Any = MISSING
    privacy: Privacy = field(default_factory=Privacy)
    federation: Federation = field(default_factory=Federation)
    optimization: Optimization = field(default_factory=Optimization)
    weights: str | None = None
    trainable: list[str] = MISSING
    trainer: dict[str, Any] = MISSING
    logger: Any = None
    seed: int = 0
    out: str = MISSING
    resume: str | None = None


@dataclass
class Evaluate:
    data: Any = MISSING
    model: Any = MISSING
    weights: str = MISSING
    trainer: dict[str, Any] = MISSING
    out: str = MISSING


@dataclass
class Predict:
    weights: str = MISSING
    source: str = MISSING
    min_score: float = MISSING
    out: str = MISSING


@dataclass
class Report:
    runs: str = MISSING
    metric: str | None = None
    out: str = MISSING


def register_schemas() -> None:
    parts = (Synthetic, Cplid, Mnist, Detector, Classifier, Wandb)
    for schema in (*parts, Train, Evaluate, Predict, Report):
        ConfigStore.instance().store(schema.__name__.lower(), schema, group="schema")
    for name in entry_points(group="fediod.mechanisms").names:
        ConfigStore.instance().store(name, {"mechanism": name}, group="privacy")
