"""`fediod predict`: find the objects in photos, draw them, and write them as labels."""

import json
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from omegaconf import DictConfig
from torch import Tensor
from tqdm import tqdm

from fediod.commands.detecting import load_detector, refuse_to_overwrite
from fediod.datamodules.detection import scale_labels
from fediod.datamodules.images import (
    IMAGE_SUFFIXES,
    fit_image,
    map_photos,
    read_header,
    read_image,
    read_reduced,
)
from fediod.datamodules.labels import dota, names, yolo
from fediod.datamodules.layout import visible_files
from fediod.lightning_modules.detector.module import Detector
from fediod.rotated_boxes.convert import to_corners
from fediod.runs.files import write
from fediod.runs.pictures import draw_detections, write_image

_CHOICES = {"drawings": ("reduced", "full", "none"), "labels": ("dota", "yolo", None)}
_OTHER_IMAGES = (".avif", ".dng", ".gif", ".heic", ".heif", ".jfif", ".jp2")


@dataclass(frozen=True)
class Outputs:
    """Where results go. A photo's name is its path below the source."""

    folder: Path
    drawings: str
    labels: str | None

    @property
    def results(self) -> Path:
        return self.folder / "predictions.json"

    @property
    def class_list(self) -> Path:
        return self.folder / "dataset" / "data.yaml"

    def link(self, name: str) -> Path:
        return self.class_list.parent / "images" / name

    def label(self, name: str) -> Path:
        kind = "labelTxt" if self.labels == "dota" else "labels"
        return (self.class_list.parent / kind / name).with_suffix(".txt")

    def planned(self, photos: list[str]) -> Iterator[Path]:
        yield self.results
        if self.drawings != "none":
            yield from (self.folder / name for name in photos)
        if self.labels:
            yield self.class_list
            yield from (path for name in photos for path in (self.link(name), self.label(name)))


def run(config: DictConfig) -> None:
    for key, choices in _CHOICES.items():
        if config[key] not in choices:
            raise ValueError(
                f"Unknown {key}={config[key]}: choose {', '.join(filter(None, choices))}."
            )
    detector = load_detector(config).to("cuda" if torch.cuda.is_available() else "cpu")
    outputs = Outputs(Path(config.out), config.drawings, config.labels)
    photos = _find_photos(Path(config.source))
    planned = Counter(outputs.planned(list(photos)))
    refuse_to_overwrite(planned)
    if shared := [path for path, uses in planned.items() if uses > 1]:
        raise ValueError(f"Two photos would both write {shared[0]}. Rename one of them.")
    if outputs.labels:
        write(outputs.class_list, names.format_yaml(detector.class_names))

    def predict(name: str) -> list[dict[str, Any]] | None:
        return _predict(name, photos[name], detector, config.min_score, outputs)

    found = dict(zip(photos, map_photos(predict, list(photos), "Predicting"), strict=True))
    results = [result for own in found.values() for result in own or ()]
    unreadable = [str(photos[name]) for name, own in found.items() if own is None]
    write(outputs.results, json.dumps(results, indent=1) + "\n")
    print(f"{len(results)} objects in {len(photos) - len(unreadable)} images: {outputs.results}")
    if outputs.labels:
        print(f"Labels, as a data set for data=folder: {outputs.class_list.parent}")
    if unreadable:
        raise ValueError(f"These are not readable images: {', '.join(unreadable)}")


def _find_photos(source: Path) -> dict[str, Path]:
    """Paths by their names below `source`."""
    if not source.exists():
        raise FileNotFoundError(f"There is no image or folder {source}.")
    root, paths = (source, visible_files(source)) if source.is_dir() else (source.parent, [source])
    files = {path.relative_to(root).as_posix(): path for path in paths}
    photos = {name: path for name, path in files.items() if path.suffix.lower() in IMAGE_SUFFIXES}
    if not photos:
        raise ValueError(f"{source} holds no image ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    if skipped := [name for name, path in files.items() if path.suffix.lower() in _OTHER_IMAGES]:
        warnings.warn(
            f"Images in formats that are not read are left out: {len(skipped)}, such as "
            f"{skipped[0]}.",
            stacklevel=2,
        )
    return photos


def _predict(
    name: str, path: Path, detector: Detector, min_score: float, outputs: Outputs
) -> list[dict[str, Any]] | None:
    """Write one photo's files, and return its results; None if it is unreadable."""
    try:
        size = read_header(path).size
        pixels, scale = read_reduced(path, detector.image_size)
    except (ValueError, OSError) as error:
        tqdm.write(f"warning: {error}", file=sys.stderr)
        return None
    seen = _detect(detector, pixels, min_score)
    detections = scale_labels(seen, 1 / scale)
    if outputs.drawings != "none":
        shown = (read_image(path), detections) if outputs.drawings == "full" else (pixels, seen)
        write_image(outputs.folder / name, draw_detections(*shown, detector.class_names))

    classes, polygons = detections[:, 0].int().tolist(), to_corners(detections[:, 1:6]).double()
    if outputs.labels:
        lines = (
            dota.format_line(detector.class_names[kind], corners)
            if outputs.labels == "dota"
            else yolo.format_line(kind, corners, size)
            for kind, corners in zip(classes, polygons.flatten(1).tolist(), strict=True)
        )
        write(outputs.label(name), "".join(f"{line}\n" for line in lines))
        outputs.link(name).parent.mkdir(parents=True, exist_ok=True)
        outputs.link(name).symlink_to(path.resolve())
    return [
        {
            "image": name,
            "class": detector.class_names[kind],
            "score": round(float(score), 4),
            "polygon": polygon.round(decimals=2).tolist(),
        }
        for kind, score, polygon in zip(classes, detections[:, 6], polygons, strict=True)
    ]


def _detect(detector: Detector, pixels: NDArray, min_score: float) -> Tensor:
    """Detections [n, 7] on `pixels`, without any that lie on the padding."""
    fitted, scale = fit_image(pixels, detector.image_size)
    images = torch.from_numpy(fitted).permute(2, 0, 1)[None].to(detector.device)
    detections = scale_labels(detector.detect(images, min_score)[0].cpu(), 1 / scale)
    centres = detections[:, 1:3]
    return detections[((centres >= 0) & (centres <= torch.tensor(pixels.shape[1::-1]))).all(1)]
