"""A site's training photos. Which they are is settled before any server has a say."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from fediod.datamodules.augmentation import Augmentation
from fediod.datamodules.detection import DetectionDataset
from fediod.datamodules.folder import LabelledPhoto
from fediod.datamodules.layout import Layout
from fediod.datamodules.survey import Survey

_LEDGER = Path(".fediod", "ledger.json")


class Photos:
    """All that the folder has outside `val` and `test`. `FolderData` documents the arguments."""

    def __init__(self, root: str, labels: str = "*", class_names: Sequence[str] | None = None):
        # A site holds nothing out. With these shares, a folder without splits is all one.
        layout = Layout(root, labels, val_share=1, test_share=1)
        survey = Survey(layout, class_names)
        survey.check()
        for reason, files in survey.left_out().items():
            warnings.warn(f"{reason}: {len(files)}, such as {files[0]}.", stacklevel=1)
        self._records = survey.records if layout.holds_out else survey.split("train")
        self._root, self.class_names = layout.root, survey.class_names
        if not self._records:
            raise ValueError(f"{root} has no image to train on outside val and test.")

    def __len__(self) -> int:
        return len(self._records)

    def ledger_path(self) -> Path:
        """Beside the photos. Naming a folder above or below them must not start a new budget."""
        own = (self._root / _LEDGER).resolve()
        folders = {f for record in self._records for f in record.entry.image.resolve().parents}
        for other in sorted(folder / _LEDGER for folder in folders):
            if other.exists() and other.resolve() != own:
                raise ValueError(
                    f"Some of these photos already have a ledger. Go on with it: ledger={other}"
                )
        return own

    def dataset(
        self, class_names: Sequence[str], size: int, augmentation: Augmentation | None
    ) -> DetectionDataset:
        if not set(self.class_names) <= set(class_names):
            raise ValueError("The site has classes that the run lacks: agree on data.class_names.")
        sources = [LabelledPhoto.of(record, class_names, size) for record in self._records]
        return DetectionDataset(sources, size, augmentation, square=True)
