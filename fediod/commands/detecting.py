"""The checks that the detector's own commands share."""

from omegaconf import DictConfig

from fediod.lightning_modules.detector.module import Detector
from fediod.weights import load_model


def load_detector(config: DictConfig) -> Detector:
    """The one in `config.weights`, if `config.min_score` is sound too."""
    if not 0 <= config.min_score <= 1:
        raise ValueError(f"min_score must be from 0 to 1, not {config.min_score}.")
    detector = load_model(config.weights)
    if not isinstance(detector, Detector):
        raise ValueError(f"{config.weights} holds a classifier, and this needs a detector.")
    return detector
