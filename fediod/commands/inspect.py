"""`fediod inspect`: what the data and each client hold, as training would read them."""

import warnings
from collections import Counter, defaultdict
from itertools import zip_longest
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from fediod.commands.holdings import FILES, printable, show_holdings
from fediod.datamodules.base import SPLITS
from fediod.datamodules.detection import scale_labels
from fediod.datamodules.folder import LabelledPhoto
from fediod.datamodules.images import fit_image
from fediod.datamodules.layout import Layout
from fediod.datamodules.survey import Record, Survey
from fediod.runs.files import refuse_to_overwrite, write_table
from fediod.runs.folder import RunFolder
from fediod.runs.pictures import draw_detections, write_image

_PICTURE_SIZE = 1280


def run(config: DictConfig) -> None:
    out = Path(config.out)
    if not isinstance(config.pictures, int) or config.pictures < 0:
        raise ValueError(f"pictures must be a whole number from 0, not {config.pictures}.")
    if RunFolder(out).config.exists():
        raise ValueError(f"{out} holds a run, which must show no labels. Choose another out=DIR.")
    refuse_to_overwrite(out / name for name in FILES)
    with warnings.catch_warnings():
        if config.data._target_ == "fediod.FolderData":
            _check_folder(config, out)
            warnings.simplefilter("ignore")  # they would repeat the survey's notes
        show_holdings(config, out)


def _check_folder(config: DictConfig, out: Path) -> None:
    data = config.data
    listing, pictures = out / "files.csv", out / "pictures"
    refuse_to_overwrite([listing, pictures])
    layout = Layout(data.root, data.labels, data.val_share, data.test_share)
    survey = Survey(layout, data.class_names)

    if survey.records:
        print(printable(_counts(survey)))
        write_table(listing, _listing(survey))
        for record in _varied(survey)[: config.pictures]:
            _draw(record, survey, pictures / f"{record.entry.image.relative_to(layout.root)}.jpg")
        for note in survey.notes():
            print(f"\n{printable(note)}")
        print(f"\nEvery file, with its split: {listing}")
    if pictures.exists():
        print(f"The labels as they were read (as private as the images): {pictures}")
    survey.check()
    print("No faults.")


def _group(record: Record, survey: Survey) -> str:
    entry, layout = record.entry, survey.layout
    is_client = layout.sites and entry.split == "train"
    return f"site {layout.site_of(entry)}" if is_client else entry.split


def _counts(survey: Survey) -> str:
    """A row for each split and site, and a column for each class."""
    groups = defaultdict(list)
    for record in sorted(survey.records, key=lambda record: SPLITS.index(record.entry.split)):
        groups[_group(record, survey)].append(record)
    rows = [["", "images", "empty", *survey.class_names]]
    for title, records in (*groups.items(), ("total", survey.records)):
        objects = Counter(str(box.name) for record in records for box in record.boxes)
        empty = sum(not record.boxes for record in records)
        counts = (len(records), empty, *(objects[name] for name in survey.class_names))
        rows.append([title, *map(str, counts)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([title.ljust(first), *map(str.rjust, cells, widths)]) for title, *cells in rows
    )


def _listing(survey: Survey) -> list[dict[str, Any]]:
    used = [(str(r.entry.image), _group(r, survey), len(r.boxes)) for r in survey.records]
    unused = [(file, why, None) for why, files in survey.left_out().items() for file in files]
    return [
        {"file": printable(file), "use": printable(use), "objects": objects}
        for file, use, objects in (*used, *unused)
    ]


def _varied(survey: Survey) -> list[Record]:
    """All records, in an order whose start shows each class at each site and in each split."""
    kinds = defaultdict(list)
    for record in survey.records:
        kinds[_group(record, survey), frozenset(box.name for box in record.boxes)].append(record)
    return [record for turn in zip_longest(*kinds.values()) for record in turn if record]


def _draw(record: Record, survey: Survey, path: Path) -> None:
    pixels, labels = LabelledPhoto.of(record, survey.class_names, _PICTURE_SIZE).read()
    pixels, scale = fit_image(pixels, _PICTURE_SIZE)
    write_image(path, draw_detections(pixels, scale_labels(labels, scale), survey.class_names))
