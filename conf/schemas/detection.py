"""The detector, its data, and the commands that are only for it."""

from dataclasses import dataclass, field

from omegaconf import MISSING

from fediod.conf.schemas.training import Model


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
class Folder(DetectionData):
    _target_: str = "fediod.FolderData"
    root: str | None = None
    class_names: list[str] | None = None
    labels: str = MISSING
    val_share: float = MISSING
    test_share: float = MISSING


@dataclass
class Detector(Model):
    _target_: str = "fediod.Detector"
    size: str = MISSING
    attention: str = MISSING
    backbone: str | None = MISSING
    image_size: int = MISSING
    angles: bool = MISSING
    angle_smoothing: float = MISSING


@dataclass
class Predict:
    weights: str = MISSING
    source: str = MISSING
    min_score: float = MISSING
    bfloat16: bool = MISSING
    drawings: str = MISSING
    labels: str | None = MISSING
    out: str = MISSING


@dataclass
class Export:
    weights: str = MISSING
    min_score: float = MISSING
    out: str | None = MISSING


SCHEMAS = (
    Synthetic,
    Cplid,
    Folder,
    Detector,
    Predict,
    Export,
)
