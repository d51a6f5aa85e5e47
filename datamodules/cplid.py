"""CPLID (Tao et al., 2018), with this project's model-labelled oriented boxes."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from zipfile import BadZipFile

import pooch
import torch

from fediod.datamodules.augmentation import Augmentation, Example
from fediod.datamodules.detection import DetectionDataModule, load_example
from fediod.datamodules.download import download
from fediod.datamodules.images import read_image
from fediod.rotated_boxes.convert import from_corners

COMMIT = "1f6349f619237344d49905090ecf2704505394a4"
ARCHIVE_URL = f"https://github.com/InsulatorData/InsulatorDataSet/archive/{COMMIT}.zip"
_CORNER_COLUMNS = [f"{axis}{corner}" for corner in range(1, 5) for axis in "xy"]
# Byte for byte 0852, 1608 and 0150. Trained on twice, a photo would have twice the epsilon.
_COPIES = frozenset(f"Normal_Insulators/images/{number}.jpg" for number in (1876, 1938, 2984))


@dataclass(frozen=True)
class Photo:
    path: Path
    modified: int  # so that a changed file isn't served from the cache
    objects: tuple[tuple[float, ...], ...]  # a class, then corners as fractions of the size

    def read(self) -> Example:
        pixels, objects = read_image(self.path), torch.tensor(self.objects).reshape(-1, 9)
        corners = objects[:, 1:].reshape(-1, 4, 2) * torch.tensor(pixels.shape[1::-1])
        return pixels, torch.cat([objects[:, :1], from_corners(corners)], dim=1)


class CplidData(DetectionDataModule):
    """848 photos of insulators, at any resolution.

    Args:
        root: The folder that holds `Normal_Insulators`; without it, the photos are downloaded.
        split: `random` (7:2:1, as in the paper) or `grouped` (no scene on two sides).
    """

    class_names = ("insulator", "defect")

    def __init__(
        self,
        *,
        root: str | None = None,
        split: str = "random",
        batch_size: int = 8,
        image_size: int = 384,
        augmentation: Augmentation | None = None,
    ) -> None:
        super().__init__(batch_size, image_size, augmentation)
        if split not in ("random", "grouped"):
            raise ValueError(f"Unknown CPLID split {split!r}: choose random or grouped.")
        self.root = Path(root).expanduser() if root else None
        self.split_of = {row["image"]: row[split] for row in _table("splits.csv")}
        self.objects = defaultdict(list)
        for row in _table("oriented.csv"):
            corners = [float(row[column]) for column in _CORNER_COLUMNS]
            self.objects[row["image"]].append((self.class_names.index(row["class"]), *corners))

    def prepare_data(self) -> None:
        self.root = self.root or _download()
        missing = [name for name in self.split_of if not (self.root / name).is_file()]
        if missing:
            raise FileNotFoundError(
                f"{self.root} lacks {len(missing)} of CPLID's {len(self.split_of)} images, such as "
                f"{missing[0]}. Give the folder that holds Normal_Insulators as data.root."
            )

    def sources(self, split: str) -> list[Photo]:
        assert self.root is not None, "prepare_data() comes first"
        paths = {name: self.root / name for name, its in self.split_of.items() if its == split}
        photos = [
            Photo(path.resolve(), path.stat().st_mtime_ns, tuple(self.objects[name]))
            for name, path in paths.items()
            if split != "train" or name not in _COPIES
        ]
        for photo in photos:
            load_example(photo, self.image_size)  # a broken one stops the run before it trains
        return photos


def _table(name: str) -> list[dict[str, str]]:
    text = (files("fediod.datamodules") / "cplid_labels" / name).read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


def _download() -> Path:
    # GitHub doesn't promise stable archive bytes. The commit pins the content, and the archive's
    # own CRCs check it.
    cache = Path(pooch.os_cache("fediod"))
    unzip = pooch.Unzip(extract_dir="cplid")
    try:
        download(ARCHIVE_URL, None, cache / "cplid.zip", unzip)
    except BadZipFile as error:
        (cache / "cplid.zip").unlink()
        raise ValueError(f"The download from {ARCHIVE_URL} is damaged ({error}).") from error
    return cache / "cplid" / f"InsulatorDataSet-{COMMIT}"
