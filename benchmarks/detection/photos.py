"""`photos OUT [CPLID]`: the peer's training set, and both contenders' test sets."""

import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.peers.detection import TURNS, TestSet
from fediod.datamodules.augmentation import turn
from fediod.datamodules.cplid import CplidData, Photo
from fediod.datamodules.labels import yolo
from fediod.runs.files import write
from fediod.runs.pictures import write_image


def main() -> None:
    out, *root = sys.argv[1:]
    data = CplidData(root=root[0] if root else None, split="random")
    data.prepare_data()
    for split in ("train", "val"):
        _write_split(Path(out, split), data.sources(split))
    # JSON is YAML too.
    description = {"path": out, "train": "train", "val": "val", "names": data.class_names}
    write(Path(out, "data.yaml"), json.dumps(description))
    for degrees in TURNS:
        _write_test_set(TestSet(Path(out), degrees), data.sources("test"))


def _write_split(folder: Path, photos: Sequence[Photo]) -> None:
    for index, photo in enumerate(photos):
        lines = (yolo.format_line(int(kind), corners, (1, 1)) for kind, *corners in photo.objects)
        write(folder / "labels" / f"{index}.txt", "\n".join(lines))
        write(folder / "images" / f"{index}.jpg", photo.path.read_bytes())


def _write_test_set(test_set: TestSet, photos: Sequence[Photo]) -> None:
    labels, growth = {}, 1.0
    test_set.images.mkdir(parents=True)
    for index, photo in enumerate(photos):
        example = photo.read()
        if test_set.degrees:
            pixels, labels[str(index)] = turn(example, test_set.degrees)
            write_image(test_set.images / f"{index}.png", pixels)
            growth = max(pixels.shape) / max(example[0].shape)  # CPLID's photos have one shape
        else:
            labels[str(index)] = example[1]
            shutil.copyfile(photo.path, test_set.images / f"{index}.jpg")
    torch.save(labels, test_set.labels)
    test_set.growth.write_text(str(growth))


if __name__ == "__main__":
    main()
