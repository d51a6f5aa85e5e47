"""What the names in a user's folder say: which label is whose, and each photo's site and split."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from itertools import takewhile
from pathlib import Path, PurePath, PureWindowsPath

from fediod.datamodules.images import IMAGE_SUFFIXES
from fediod.datamodules.labels.boxes import LABEL_SUFFIXES
from fediod.datamodules.labels.names import may_list_names

TOP_SITE = "."
_KIND_FOLDER = re.compile(
    r"(jpeg)?images?|imgs?|photos?|labels?|labeltxt.*|annotations?|annfiles|xmls?|txt|imagesets",
    re.IGNORECASE,
)
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_SPLIT_FOLDER = re.compile(rf"({'|'.join(_SPLIT_NAMES)})[ _-]?(\d{{4}}|set|data|images|labels)?")

# A path without its suffix and the folders that only say "images" or "labels".
Key = tuple[str, ...]


@dataclass(frozen=True)
class Entry:
    image: Path
    label: Path
    folders: Key  # those that say neither a kind of file nor a split
    split: str


class Layout:
    """It opens no photo and no label, so it is quick. `FolderData` documents the arguments."""

    def __init__(self, root: str | None, labels: str, val_share: float, test_share: float) -> None:
        if not root:
            raise ValueError("Give the folder of your images and labels as data.root=DIR.")
        if not (0 < val_share <= 1 and 0 < test_share <= 1):
            raise ValueError("data.val_share and data.test_share must be above 0 and at most 1.")
        self.root = Path(root).expanduser()
        if not self.root.is_dir():
            raise FileNotFoundError(f"There is no folder {self.root}.")
        files = list(visible_files(self.root))
        images = self._by_key(path for path in files if path.suffix.lower() in IMAGE_SUFFIXES)
        texts = self._by_key(path for path in files if path.suffix.lower() in LABEL_SUFFIXES)
        others = [path for key, paths in texts.items() if key not in images for path in paths]
        self.name_lists = [path for path in files if may_list_names(path)]
        self.orphans = [path for path in others if self._looks_like_a_label(path)]
        self.unlabelled: list[Path] = []
        self.faults: list[str] = []
        self.entries: list[Entry] = []

        lists = {path: self._listed(path) for path in others if _split_listed_in(path)}
        listed = {key: _split_listed_in(path) for path, keys in lists.items() for key in keys}
        for key, photos in images.items():
            own = [path for path in texts.get(key, []) if fnmatch(self._name(path), labels)]
            self._pair(key, photos, own, listed.get(key, "train"))
        filled = {entry.split for entry in self.entries}
        self.faults += [  # or other photos than the user chose would become public
            f"{path}: no image is where it says. Give names or paths from that folder, as in "
            "images/0001.jpg."
            for path, keys in lists.items()
            if keys and keys.isdisjoint(images) and _split_listed_in(path) not in filled
        ]
        self.holds_out = filled <= {"train"}
        if self.holds_out:
            self.entries = _hold_out(self.entries, val_share, test_share)

        trained = [entry.folders for entry in self.entries if entry.split == "train"]
        levels = map(set, zip(*trained, strict=False))
        self._shared_depth = len(list(takewhile(lambda names: len(names) == 1, levels)))
        sites = {self.site_of(entry) for entry in self.entries if entry.split == "train"}
        self.sites = tuple(sorted(sites)) if len(sites) > 1 else ()

    def site_of(self, entry: Entry) -> str:
        """The first folder in which the training photos differ."""
        return (*entry.folders[self._shared_depth :], TOP_SITE)[0]

    def _pair(self, key: Key, photos: list[Path], labels: list[Path], listed_split: str) -> None:
        if not labels:
            self.unlabelled += photos
        elif len(photos) > 1:
            self.faults.append(f"{labels[0]}: it could label {photos[0]} or {photos[1]}.")
        elif len(labels) > 1:
            self.faults.append(
                f"{photos[0]}: both {labels[0]} and {labels[1]} label it. Choose with a pattern, "
                "such as data.labels='*.xml'."
            )
        else:
            splits = [_SPLIT_NAMES[part] for part in key[:-1] if part in _SPLIT_NAMES]
            folders = tuple(part for part in key[:-1] if part not in _SPLIT_NAMES)
            self.entries.append(Entry(photos[0], labels[0], folders, [listed_split, *splits][-1]))

    def _by_key(self, paths: Iterable[Path]) -> dict[Key, list[Path]]:
        grouped = defaultdict(list)
        for path in paths:
            grouped[_key(path.relative_to(self.root))].append(path)
        return dict(sorted(grouped.items()))

    def _listed(self, path: Path) -> set[Key]:
        """The photos in VOC's `ImageSets/Main/val.txt`, or in YOLO's `val.txt` of paths."""
        root, folder = self.root.resolve(), path.parent.relative_to(self.root)
        base = folder.parent if folder.name == "Main" else folder
        keys = set()
        for line in filter(str.strip, path.read_text("utf-8-sig", "replace").splitlines()):
            listed = PureWindowsPath(line.strip())  # it takes either slash
            is_file = listed.suffix.lower() in IMAGE_SUFFIXES
            image = base / (listed.as_posix() + ("" if is_file else ".jpg"))
            keys.add(_key(image.relative_to(root) if image.is_relative_to(root) else image))
        return keys

    def _looks_like_a_label(self, path: Path) -> bool:
        stem, in_lists = path.stem.lower(), "ImageSets" in path.relative_to(self.root).parts
        return not (in_lists or stem in _SPLIT_NAMES or stem.startswith(("classes", "readme")))

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def visible_files(root: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """All files below `root`, in order and through links, without the hidden ones."""
    if (real := root.resolve()) not in above:
        for path in sorted(root.iterdir()):
            if not path.name.startswith((".", "__MACOSX")):
                yield from visible_files(path, above | {real}) if path.is_dir() else [path]


def _split_listed_in(path: Path) -> str:
    """`val` or `test`, if the file's name is that of such a list."""
    split = _SPLIT_NAMES.get(path.name.lower().removesuffix(".txt"))
    return split if split in ("val", "test") else ""


def _key(path: PurePath) -> Key:
    folders = (part for part in path.parent.parts if not _KIND_FOLDER.fullmatch(part))
    parts = (split[1] if (split := _SPLIT_FOLDER.fullmatch(p.lower())) else p for p in folders)
    return tuple(unicodedata.normalize("NFC", part) for part in (*parts, path.stem))


def _hold_out(entries: list[Entry], val_share: float, test_share: float) -> list[Entry]:
    """A photo's split follows from its own name, so it stays there when others come or go."""
    lots = [_lot(entry.image.stem) for entry in entries]
    tested = max(sum(lot < test_share for lot in lots), 1)  # a few photos still fill each split
    held = max(sum(lot < test_share + val_share for lot in lots), tested + 1)
    order = sorted(range(len(entries)), key=lots.__getitem__)
    splits = dict.fromkeys(order[:held], "val") | dict.fromkeys(order[:tested], "test")
    return [replace(entry, split=splits.get(index, "train")) for index, entry in enumerate(entries)]


def _lot(name: str) -> float:
    digest = hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", name))).digest()
    return int.from_bytes(digest[:6]) / 2**48
