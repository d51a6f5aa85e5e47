"""One pass over a user's folder: every photo and label is read, and every fault is found."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fediod.datamodules.base import SPLITS
from fediod.datamodules.fingerprints import Fingerprints
from fediod.datamodules.images import map_photos, read_header
from fediod.datamodules.labels import names
from fediod.datamodules.labels.boxes import NamedBox, read_boxes, read_limited
from fediod.datamodules.layout import Entry, Layout

_EXAMPLES_A_NOTE = 3


@dataclass(frozen=True)
class Record:
    entry: Entry
    boxes: list[NamedBox]
    fingerprint: str


class Survey:
    """It keeps no pixels. `class_names`, if given, are the only ones allowed."""

    def __init__(self, layout: Layout, class_names: Sequence[str] | None = None) -> None:
        self.layout, self.faults = layout, list(layout.faults)
        self._allowed = tuple(names.tidy(str(name)) for name in class_names or ())
        if len(set(self._allowed)) < len(self._allowed):
            raise ValueError(f"data.class_names repeats a name: {list(self._allowed)}.")
        self._lists = self._read_name_lists()
        with Fingerprints(layout.root, [entry.image for entry in layout.entries]) as fingerprints:
            results = map_photos(partial(self._read, fingerprints), layout.entries, "Checking")
        self.faults += [fault for _, faults in results for fault in faults]
        self.records, self.copies = _without_copies([record for record, _ in results if record])
        self.class_names = self._allowed or self._found_classes()
        self.faults += self._lookalikes() + self._unnamed()
        if not self.faults:
            self.faults = self._gaps()

    def split(self, name: str) -> list[Record]:
        """A held-out split that is absent, or has nothing to score, takes in the other."""
        own = [record for record in self.records if record.entry.split == name]
        if name == "train" or any(record.boxes for record in own):
            return own
        return [record for record in self.records if record.entry.split != "train"]

    def check(self) -> None:
        if self.faults:
            heading = f"{self.layout.root} can't be used until these are mended:"
            raise ValueError("\n  ".join([heading, *self.faults]))

    def left_out(self) -> dict[str, list[str]]:
        """The files that are not used, by the reason."""
        reasons = {
            "Images without a label file are left out (an empty file marks a background)": list(
                map(str, self.layout.unlabelled)
            ),
            "Label files without an image are left out": list(map(str, self.layout.orphans)),
            "Copies of another image are left out, as they would double its epsilon": [
                f"{copy} (of {kept})" for copy, kept in self.copies.items()
            ],
        }
        return {reason: files for reason, files in reasons.items() if files}

    def notes(self) -> list[str]:
        """What the user must know, though training can go ahead."""
        notes = [
            f"{reason}: {len(files)}, such as {', '.join(files[:_EXAMPLES_A_NOTE])}."
            for reason, files in self.left_out().items()
        ]
        if not self.split("train"):  # it can only be scored, so no threshold is chosen on it
            return notes
        val, test = self.split("val"), self.split("test")
        if self.layout.holds_out and test:
            held = sum(record.entry.split != "train" for record in self.records)
            whose = "the sites'" if self.layout.sites else "its"
            notes.append(
                f"{self.layout.root} has no labelled val or test folder, so {held} of {whose} "
                f"{len(self.records)} images are held out to validate ({len(val)}) and test "
                f"({len(test)}). They count as PUBLIC: the server sees them, and no privacy "
                "guarantee covers them. `fediod inspect` lists them. To choose them yourself, put "
                "images that may be public in val/ and test/."
            )
        if both := {record.entry for record in val} & {record.entry for record in test}:
            notes.append(
                f"The same {len(both)} images validate and test, so precision and recall, whose "
                "threshold is chosen on them, are a little high."
            )
        return notes

    def _read_name_lists(self) -> dict[Path, tuple[str, ...]]:
        lists = {}
        for path in self.layout.name_lists:
            try:
                if listed := names.parse(path, read_limited(path)):
                    lists[path] = listed
            except ValueError as error:
                self.faults.append(f"{path}: {error}.")
        return lists

    def _names_for(self, label: Path) -> tuple[str, ...]:
        """The nearest list above a label, so that each site may number its classes its own way."""
        for folder in label.parents:
            found = {path: listed for path, listed in self._lists.items() if path.parent == folder}
            if len(set(found.values())) > 1:
                raise ValueError(f"{label}: {' and '.join(map(str, found))} list other classes.")
            if found:
                return next(iter(found.values()))
        return self._allowed

    def _read(self, fingerprints: Fingerprints, entry: Entry) -> tuple[Record | None, list[str]]:
        try:
            header = read_header(entry.image)
            fingerprint = fingerprints.of(entry.image, header.size)
            listed = self._names_for(entry.label)
        except ValueError as error:
            return None, [str(error), *read_boxes(entry.label, None)[1]]
        boxes, faults = read_boxes(entry.label, header, listed, self._allowed)
        return Record(entry, boxes, fingerprint), faults

    def _found_classes(self) -> tuple[str, ...]:
        found = {box.name for record in self.records for box in record.boxes}
        numbered = range(max((name for name in found if isinstance(name, int)), default=-1) + 1)
        listed = [name for listed in self._lists.values() for name in listed]
        return tuple(dict.fromkeys([*listed, *map(str, numbered), *sorted(map(str, found))]))

    def _lookalikes(self) -> list[str]:
        """`Pole` beside `pole` is a slip, unless a list of classes has both."""
        listed = {*self._allowed, *(name for listed in self._lists.values() for name in listed)}
        files = defaultdict(list)
        for record in self.records:
            for name in {str(box.name) for box in record.boxes}:
                files[name].append(record.entry.label)
        usual: dict[str, str] = {}
        faults = []
        for name in sorted(self.class_names, key=lambda n: (n not in listed, -len(files[n]))):
            other = usual.setdefault(names.gist(name), name)
            if other != name and name not in listed:
                cause = f"is {name!r} the class {other!r}? Mend it, or list both in classes.txt."
                faults += [f"{path}: {cause}" for path in files[name]]
        return faults

    def _unnamed(self) -> list[str]:
        """Beside named classes, YOLO's bare indices would silently become further ones."""
        bare = [r.entry.label for r in self.records if any(type(b.name) is int for b in r.boxes)]
        if not bare or all(name.isdecimal() for name in self.class_names):
            return []
        return [
            f"{bare[0]}: nothing names the class indices in {len(bare)} such files, though other "
            "classes have names. Put a classes.txt in their folder, or above it."
        ]

    def _gaps(self) -> list[str]:
        if not self.records:
            return [
                f"No image has a label file ({len(self.layout.unlabelled)} images found). A label "
                "has its image's name and .xml or .txt. It lies beside the image, or in labels/, "
                "labelTxt/ or Annotations/ where the image is in images/ or JPEGImages/."
            ]
        if not any(record.boxes for record in self.split("test")):
            return ["No val or test image has a labelled object to score. Put some in val/."]
        trained = {self.layout.site_of(record.entry) for record in self.split("train")}
        idle = (site for site in self.layout.sites if site not in trained)
        return [f"The site {site} has only copies of other images." for site in idle]


def _without_copies(records: list[Record]) -> tuple[list[Record], dict[Path, Path]]:
    """One record for each picture, and the original of each copy.

    A held-out copy wins, so that no model is scored on what it was trained on.
    """
    kept: dict[str, Record] = {}
    for record in sorted(records, key=lambda r: (-SPLITS.index(r.entry.split), -len(r.boxes))):
        kept.setdefault(record.fingerprint, record)
    copies = {
        record.entry.image: kept[record.fingerprint].entry.image
        for record in records
        if kept[record.fingerprint] is not record
    }
    return [record for record in records if record.entry.image not in copies], copies
