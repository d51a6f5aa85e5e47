"""FEMNIST and CIFAR-100."""

import hashlib

import cv2
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from fediod import Cifar100Data, FemnistData
from fediod.datamodules import parquet


def write_rows(folder, name, image_column, pixels, **columns):
    folder.mkdir(parents=True, exist_ok=True)
    cells = [{"bytes": cv2.imencode(".png", image)[1].tobytes()} for image in pixels]
    pyarrow.parquet.write_table(pyarrow.table({image_column: cells, **columns}), folder / name)
    return folder / name


def write_femnist(folder, rows=range(80), first_label=0):
    """Row `i` is by writer `i % 4`, and its ink is `i`."""
    pixels = [np.full((28, 28), 255 - row, np.uint8) for row in rows]
    writers, labels = [f"f{row % 4}" for row in rows], [first_label + row % 62 for row in rows]
    name = parquet.FILES["train"]
    return write_rows(folder, name, "image", pixels, writer_id=writers, character=labels)


def inks(dataset):
    return (dataset.tensors[0][:, 0, 0, 0] * 255).round().int().tolist()


def test_each_writers_held_out_images_are_the_same_in_any_selection_and_order(tmp_path):
    write_femnist(tmp_path / "a")
    write_femnist(tmp_path / "b", range(79, -1, -1))
    few, many = FemnistData(root="a", writers=2), FemnistData(root="b", writers=4)
    seen = []
    for split, each in {"train": 16, "val": 2, "test": 2}.items():
        part = many.load(split)
        assert np.bincount(part.owners).tolist() == [each] * 4
        assert len(set(zip(part.owners, np.array(inks(part)) % 4, strict=True))) == 4
        assert part.tensors[1].tolist() == [ink % 62 for ink in inks(part)]
        assert inks(few.load(split)) == inks(part)[: 2 * each]
        seen += inks(part)
    assert sorted(seen) == list(range(80))


@pytest.mark.parametrize(
    ("content", "writers", "cause"),
    [
        ({}, 5, "holds 4 writers"),
        ({}, 0, "at least 1"),
        ({"first_label": 1}, 4, "labels outside 0 to 61"),
        ({"rows": range(8)}, 4, "too few images"),
    ],
)
def test_unfit_femnist_is_refused(tmp_path, content, writers, cause):
    write_femnist(tmp_path, **content)
    with pytest.raises(ValueError, match=cause):
        FemnistData(root=".", writers=writers).setup("fit")


def test_femnist_is_downloaded_checked_and_trains_a_client_a_writer(
    served, monkeypatch, cli, summary
):
    folder, address = served
    monkeypatch.setattr(parquet, "HUB", address)
    hub = folder / "datasets/flwrlabs/femnist/resolve" / FemnistData.revision / "data"
    digest = hashlib.sha256(write_femnist(hub).read_bytes()).hexdigest()
    options = ("data=femnist", "data.writers=3", "federation.rounds=1", "privacy=none")
    assert "does not match" in cli("train", *options).err

    monkeypatch.setattr(FemnistData, "checksum", digest)
    outcome = cli("train", *options, "model.features=scattering", "out=run")
    assert outcome.code == 0, outcome.err
    assert summary("run")["rounds"] == 1
    assert "partition natural: a client holds 16 to 16" in cli("inspect", *options).out


def test_cifar100_is_downloaded_and_has_the_fine_labels(served, monkeypatch):
    folder, address = served
    monkeypatch.setattr(parquet, "HUB", address)
    hub = folder / "datasets/uoft-cs/cifar100/resolve" / Cifar100Data.revision / "cifar100"
    for name in parquet.FILES.values():
        pixels = np.zeros((2, 32, 32, 3), np.uint8)
        write_rows(hub, name, "img", pixels, fine_label=[0, 99], coarse_label=[4, 13])
    data = Cifar100Data()
    data.prepare_data()
    assert [data.class_names[label] for _, label in data.load("test")] == ["apple", "worm"]
