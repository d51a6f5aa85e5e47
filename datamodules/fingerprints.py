"""Hashes of photos' pixels, kept on disk so that a folder is decoded for checking only once."""

import hashlib
import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import pooch
from boltons.fileutils import atomic_save

from fediod.datamodules.images import read_image, read_reduced

_REDUCED_SIZE = 256


class Fingerprints:
    """Equal for photos with the same pixels, whatever their metadata. Leaving `with` saves them."""

    def __init__(self, root: Path, photos: Sequence[Path]) -> None:
        # A reduced JPEG decodes far faster, but only another JPEG gives the same pixels.
        self._reduce = all(photo.suffix.lower() in (".jpg", ".jpeg") for photo in photos)
        name = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()
        self._path = Path(pooch.os_cache("fediod"), "fingerprints", f"{name}.json")
        self._stored = self._load()
        self._current: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, interruption: type[BaseException] | None, *_: object) -> None:
        # A complete pass forgets the files that have changed or gone.
        kept = self._stored | self._current if interruption else self._current
        if kept != self._stored:
            self._save(kept)

    def of(self, photo: Path, size: tuple[int, int]) -> str:
        """It raises ValueError for a photo that doesn't decode."""
        state = photo.stat()
        key = f"{photo.resolve()} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"
        key += " reduced" if self._reduce else " whole"
        self._current[key] = self._stored.get(key) or f"{self._digest(photo)} {size}"
        return self._current[key]

    def _digest(self, photo: Path) -> str:
        pixels = read_reduced(photo, _REDUCED_SIZE)[0] if self._reduce else read_image(photo)
        return hashlib.sha256(pixels.data).hexdigest()

    def _load(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._path.read_bytes()))
        except (OSError, TypeError, ValueError):
            return {}

    def _save(self, fingerprints: dict[str, str]) -> None:
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)  # as private as the photos
            part = f"{self._path.name}.{os.getpid()}"  # parallel jobs may save at once
            with atomic_save(str(self._path), part_file=part, overwrite_part=True) as file:
                file.write(json.dumps(fingerprints).encode())
        except OSError as error:
            warnings.warn(f"Checks can't be kept in {self._path.parent}: {error}", stacklevel=1)
