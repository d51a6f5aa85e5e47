"""`fediod predict`: find the objects in photos, draw them, and write them as labels."""

import json
import shutil
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor

from fediod.commands.detecting import load_detector
from fediod.commands.photo_detection import Photo, detect_in_photos
from fediod.datamodules.detection import scale_labels
from fediod.datamodules.images import IMAGE_SUFFIXES, read_image
from fediod.datamodules.labels import dota, names, yolo
from fediod.datamodules.layout import visible_files
from fediod.rotated_boxes.convert import to_corners
from fediod.runs.files import refuse_to_overwrite, write
from fediod.runs.pictures import draw_detections, write_image

_CHOICES = {"drawings": ("reduced", "full", "none"), "labels": ("dota", "yolo", None)}
_OTHER_IMAGES = (".avif", ".dng", ".gif", ".heic", ".heif", ".jfif", ".jp2")


@dataclass(frozen=True)
class Outputs:
    """Where results go. A photo's name is its path below the source."""

    folder: Path
    drawings: str
    labels: str | None
    class_names: Sequence[str]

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

    def draw(self, name: str, photo: Photo, detections: Tensor) -> None:
        if self.drawings == "full":
            shown = read_image(photo.path), detections
        else:
            shown = photo.pixels, scale_labels(detections, photo.scale)
        write_image(self.folder / name, draw_detections(*shown, self.class_names))

    def add_to_dataset(self, name: str, photo: Photo, detections: Tensor) -> None:
        lines = (
            dota.format_line(self.class_names[kind], corners.flatten().tolist())
            if self.labels == "dota"
            else yolo.format_line(kind, corners.flatten().tolist(), photo.size)
            for kind, _, corners in _objects(detections)
        )
        write(self.label(name), "".join(f"{line}\n" for line in lines))
        self.link(name).parent.mkdir(parents=True, exist_ok=True)
        try:
            self.link(name).symlink_to(photo.path.resolve())
        except OSError:  # Windows without the privilege, and FAT
            shutil.copyfile(photo.path, self.link(name))


def run(config: DictConfig) -> None:
    for key, choices in _CHOICES.items():
        if config[key] not in choices:
            raise ValueError(
                f"Unknown {key}={config[key]}: choose {', '.join(filter(None, choices))}."
            )
    detector = load_detector(config).folded(torch.bfloat16 if config.bfloat16 else torch.float32)
    detector.to("cuda" if torch.cuda.is_available() else "cpu")
    outputs = Outputs(Path(config.out), config.drawings, config.labels, detector.class_names)
    photos = _find_photos(Path(config.source))
    planned = Counter(outputs.planned(list(photos.values())))
    refuse_to_overwrite(planned)
    if shared := [path for path, uses in planned.items() if uses > 1]:
        raise ValueError(f"Two photos would both write {shared[0]}. Rename one of them.")
    if outputs.labels:
        write(outputs.class_list, names.format_yaml(detector.class_names))

    found: dict[Path, list[dict[str, Any]]] = {}

    def keep(photo: Photo, detections: Tensor) -> None:
        name = photos[photo.path]
        if outputs.drawings != "none":
            outputs.draw(name, photo, detections)
        if outputs.labels:
            outputs.add_to_dataset(name, photo, detections)
        found[photo.path] = _entries(name, detections, detector.class_names)

    try:
        detect_in_photos(detector, list(photos), config.min_score, keep)
    finally:  # an interrupted run keeps what it has found
        results = [entry for path in photos for entry in found.get(path, ())]
        write(outputs.results, json.dumps(results, indent=1) + "\n")
        print(f"{len(results)} objects in {len(found)} of {len(photos)} images: {outputs.results}")
    if outputs.labels:
        print(f"Labels, as a data set for data=folder: {outputs.class_list.parent}")
    if unreadable := [str(path) for path in photos if path not in found]:
        raise ValueError(f"These are not readable images: {', '.join(unreadable)}")


def _find_photos(source: Path) -> dict[Path, str]:
    """Each photo's name below `source`."""
    if not source.exists():
        raise FileNotFoundError(f"There is no image or folder {source}.")
    root, paths = (source, visible_files(source)) if source.is_dir() else (source.parent, [source])
    files = {path: path.relative_to(root).as_posix() for path in paths}
    photos = {path: name for path, name in files.items() if path.suffix.lower() in IMAGE_SUFFIXES}
    if not photos:
        raise ValueError(f"{source} holds no image ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    if skipped := [name for path, name in files.items() if path.suffix.lower() in _OTHER_IMAGES]:
        warnings.warn(
            f"Images in formats that are not read are left out: {len(skipped)}, such as "
            f"{skipped[0]}.",
            stacklevel=2,
        )
    return photos


def _entries(name: str, detections: Tensor, class_names: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {
            "image": name,
            "class": class_names[kind],
            "score": round(score, 4),
            "polygon": corners.round(decimals=2).tolist(),
        }
        for kind, score, corners in _objects(detections)
    ]


def _objects(detections: Tensor) -> Iterator[tuple[int, float, Tensor]]:
    """The class, score and corners of each."""
    classes, scores = detections[:, 0].int().tolist(), detections[:, 6].tolist()
    return zip(classes, scores, to_corners(detections[:, 1:6]).double(), strict=True)
