"""`fediod predict`: find the objects in photos, and draw them."""

import json
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from omegaconf import DictConfig
from torch import Tensor
from tqdm import tqdm

from fediod.datamodules.images import IMAGE_SUFFIXES, fit_image, read_image
from fediod.lightning_modules.detector.module import Detector
from fediod.rotated_boxes.convert import to_corners
from fediod.runs.files import write
from fediod.runs.pictures import draw_detections, write_image
from fediod.weights import load_model

_RESULTS = "predictions.json"


def run(config: DictConfig) -> None:
    if not 0 <= config.min_score <= 1:
        raise ValueError(f"min_score must be from 0 to 1, not {config.min_score}.")
    detector = load_model(config.weights)
    if not isinstance(detector, Detector):
        raise ValueError(f"{config.weights} holds a classifier, and predict needs a detector.")
    detector.to("cuda" if torch.cuda.is_available() else "cpu")
    out = Path(config.out)
    photos = _find_photos(Path(config.source), out)

    results: list[dict[str, Any]] = []
    unreadable = []
    for name, path in tqdm(photos.items(), unit="image", disable=None):
        try:
            pixels = read_image(path)
        except (ValueError, OSError):
            unreadable.append(str(path))
            continue
        detections = _detect(detector, pixels, config.min_score)
        write_image(out / name, draw_detections(pixels, detections, detector.class_names))
        results += [_result(name, detection, detector) for detection in detections]
    write(out / _RESULTS, json.dumps(results, indent=1) + "\n")
    print(f"{len(results)} objects in {len(photos) - len(unreadable)} images: {out / _RESULTS}")
    if unreadable:
        raise ValueError(f"These are not readable images: {', '.join(unreadable)}")


def _find_photos(source: Path, out: Path) -> dict[str, Path]:
    """Paths by their names below `source`, which are also their drawings' names below `out`."""
    if not source.exists():
        raise FileNotFoundError(f"There is no image or folder {source}.")
    root, paths = (
        (source, sorted(source.rglob("*"))) if source.is_dir() else (source.parent, [source])
    )
    photos = {
        path.relative_to(root).as_posix(): path
        for path in paths
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not path.is_dir()
        and not path.name.startswith("._")  # macOS's side files
    }
    if not photos:
        raise ValueError(f"{source} holds no image ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    if taken := [path for name in (*photos, _RESULTS) if (path := out / name).exists()]:
        raise ValueError(f"{taken[0]} exists, and would be overwritten. Choose another out=DIR.")
    return photos


def _detect(detector: Detector, pixels: NDArray, min_score: float) -> Tensor:
    """Detections [n, 7] in the photo's own pixels."""
    fitted, scale = fit_image(pixels, detector.image_size)
    images = torch.from_numpy(fitted).permute(2, 0, 1)[None].to(detector.device)
    detections = detector.detect(images, min_score)[0].cpu()
    detections[:, 1:5] /= scale
    return detections


def _result(image: str, detection: Tensor, detector: Detector) -> dict[str, Any]:
    return {
        "image": image,
        "class": detector.class_names[int(detection[0])],
        "score": round(float(detection[6]), 4),
        "polygon": to_corners(detection[1:6]).double().round(decimals=2).tolist(),
    }
