"""Fetching a data set's file, once."""

from pathlib import Path

import pooch


def download(url: str, checksum: str | None, path: Path, unzip: pooch.Unzip | None = None) -> None:
    try:
        pooch.retrieve(url, checksum, path.name, path.parent, unzip, progressbar=True)
    except OSError as error:
        raise OSError(
            f"{path.name} couldn't be downloaded. If you have the data, set data.root to its "
            f"folder. The cause: {error}"
        ) from error
