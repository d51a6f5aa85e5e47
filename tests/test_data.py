import gzip
import hashlib
import zipfile

import cv2
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import Subset

from fediod import Augmentation, Cifar10Data, CplidData, Dirichlet, MnistData, Shares, SyntheticData
from fediod.datamodules import cplid, mnist, parquet
from fediod.datamodules.images import read_image
from fediod.rotated_boxes.convert import from_corners, to_corners, wrap_angle
from fediod.rotated_boxes.overlap import iou
from toys import blobs


@given(st.integers(0, 2**32), st.floats(-89, 90))
def test_augmentation_moves_a_box_with_its_pixels(seed, angle):
    labels = torch.tensor([[1.0, 170, 150, 120, 30, angle]])
    pixels = np.zeros((288, 384, 3), np.uint8)
    outline = (to_corners(labels[0, 1:]) - 0.5).numpy()
    cv2.fillPoly(pixels, [(outline * 16).astype(np.int32)], (255, 0, 0), shift=4)

    moved, labels = Augmentation(rotation_chance=1)((pixels, labels), np.random.default_rng(seed))
    red = moved[..., 0].astype(int) - moved[..., 2]
    seen = cv2.minAreaRect(np.argwhere(red > red.max() / 2)[:, ::-1].astype(np.float32) + 0.5)
    assert labels[0, 0] == 1
    assert iou(from_corners(torch.from_numpy(cv2.boxPoints(seen))), labels[0, 1:]) > 0.9


@pytest.mark.parametrize(("degrees", "shape"), [(90, (384, 288)), (45, (480, 480))])
def test_turned_test_images_keep_their_objects_whole_and_at_their_size(degrees, shape):
    data = SyntheticData()
    (_, level), validation = data.load("test")[0], data.load("val")[0][0]
    data.test_turn = degrees
    image, turned = data.load("test")[0]
    assert image.shape[1:] == shape
    torch.testing.assert_close(turned[:, [0, 3, 4]], level[:, [0, 3, 4]], atol=1, rtol=0)
    assert wrap_angle(turned[:, 5] - level[:, 5] - degrees).abs().max() < 0.01
    assert data.load("val")[0][0].equal(validation)


def test_an_image_with_no_objects_can_be_augmented():
    example = (np.zeros((64, 64, 3), np.uint8), torch.zeros(0, 6))
    assert Augmentation()(example, np.random.default_rng(0))[1].shape == (0, 6)


def test_scenes_are_repeatable_and_differ_between_splits_and_styles():
    def first(style, split):
        return SyntheticData(style=style).sources(split)[0].read()[0].tobytes()

    assert first("sites", "train") == first("sites", "train")
    assert len({first(s, split) for s in ("sites", "public") for split in ("train", "test")}) == 4


@pytest.mark.parametrize("style", ["public", "sites"])
def test_scenes_hold_insulators_at_every_angle_with_defects_on_them(style):
    scenes = [source.read()[1] for source in SyntheticData(style=style).sources("val")[:60]]
    everything = torch.cat(scenes)
    assert torch.histc(everything[everything[:, 0] == 0, 5], 6, -90, 90).min() >= 5
    assert (everything[:, 0] == 1).sum() > 20
    for labels in scenes:
        insulators, defects = labels[labels[:, 0] == 0, 1:], labels[labels[:, 0] == 1, 1:]
        assert (iou(defects[:, None], insulators).amax(1) > 0).all()


def test_images_read_the_same_however_they_were_saved(tmp_path):
    grey = np.add.outer(np.arange(32), np.arange(48) * 4).astype(np.uint8)
    rgb = np.dstack([grey] * 3)
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(grey).save(tmp_path / "grey.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "16 bit.tif")
    Image.fromarray(rgb).convert("RGBA").save(tmp_path / "绝缘子.PNG")
    Image.fromarray(np.rot90(rgb)).save(tmp_path / "exif.jpg", exif=turned, quality=100)
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read_image(path), rgb, atol=2, err_msg=path.name)


@pytest.mark.parametrize(
    ("split", "sizes", "insulators"),
    [("random", [591, 84, 170], 1318), ("grouped", [573, 91, 182], 1319)],
)
def test_cplid_splits(shared_data, split, sizes, insulators):
    data = CplidData(root=str(shared_data("cplid")), split=split)
    data.prepare_data()
    data.setup("fit")
    assert [len(part) for part in data.splits.values()] == sizes
    classes = torch.cat([labels[:, 0] for part in data.splits.values() for _, labels in part])
    assert classes.long().bincount().tolist() == [insulators, 248]


def test_cplid_downloads_once_and_reads_any_resolution(served, monkeypatch):
    folder, address = served
    with zipfile.ZipFile(folder / "data.zip", "w") as archive:
        photo = cv2.imencode(".jpg", np.zeros((36, 48, 3), np.uint8))[1].tobytes()
        for name in CplidData().split_of:
            archive.writestr(f"InsulatorDataSet-{cplid.COMMIT}/{name}", photo)
    monkeypatch.setattr(cplid, "ARCHIVE_URL", address + "data.zip")
    CplidData().prepare_data()
    (folder / "data.zip").unlink()

    data = CplidData()
    data.prepare_data()
    (_, small), first = data.load("val")[0], data.sources("val")[0]
    cv2.imwrite(str(first.path), np.zeros((864, 1152, 3), np.uint8))
    image, large = data.load("val")[0]
    assert image.shape == (3, 288, 384)
    torch.testing.assert_close(small, large, atol=0.01, rtol=0)


def test_a_bad_cplid_download_is_not_kept(served, monkeypatch):
    folder, address = served
    (folder / "data.zip").write_text("<html>Please log in</html>")
    monkeypatch.setattr(cplid, "ARCHIVE_URL", address + "data.zip")
    with pytest.raises(ValueError, match="damaged"):
        CplidData().prepare_data()
    assert not list(folder.parent.rglob("cplid.zip"))


def test_a_failed_download_says_how_to_use_a_copy(served, monkeypatch):
    monkeypatch.setattr(cplid, "ARCHIVE_URL", served[1] + "missing.zip")
    with pytest.raises(OSError, match=r"set data\.root .* 404"):
        CplidData().prepare_data()


def test_mnist_downloads_and_checks_its_files(served, monkeypatch):
    folder, address = served
    checksums = {}
    for name in mnist.CHECKSUMS:
        shape = (24, 28, 28) if "images" in name else (24,)
        header = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes()
        (folder / name).write_bytes(gzip.compress(header + bytes(int(np.prod(shape)))))
        checksums[name] = "md5:" + hashlib.md5((folder / name).read_bytes()).hexdigest()
    monkeypatch.setattr(mnist, "MIRROR", address)
    with pytest.raises(ValueError, match="does not match"):
        MnistData().prepare_data()

    monkeypatch.setattr(mnist, "CHECKSUMS", checksums)
    data = MnistData()
    data.prepare_data()
    assert [len(data.load(split)) for split in ("train", "val", "test")] == [22, 2, 24]


def write_cifar(folder, rows=20, side=32, first_label=0):
    """Row `i` is an image whose red is `i`."""
    folder.mkdir(parents=True, exist_ok=True)
    pixels = [np.full((side, side, 3), (0, 0, row), np.uint8) for row in range(rows)]
    cells = [{"bytes": cv2.imencode(".png", image)[1].tobytes()} for image in pixels]
    labels = [first_label + row % 10 for row in range(rows)]
    for name in parquet.FILES.values():
        pyarrow.parquet.write_table(pyarrow.table({"img": cells, "label": labels}), folder / name)


def test_cifar_downloads_its_pinned_revision_once_and_keeps_no_cut_file(served, monkeypatch):
    folder, address = served
    source = folder / "datasets/uoft-cs/cifar10/resolve" / Cifar10Data.revision / "plain_text"
    monkeypatch.setattr(parquet, "HUB", address)
    write_cifar(source)
    train = source / parquet.FILES["train"]
    train.write_bytes(train.read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged"):
        Cifar10Data().prepare_data()

    write_cifar(source)
    Cifar10Data().prepare_data()
    train.unlink()
    data = Cifar10Data()
    data.prepare_data()
    image, label = data.load("val")[0]
    assert (image.shape, label) == ((3, 32, 32), 8)
    assert (image[:, 0, 0] * 255).round().tolist() == [18, 0, 0]


@pytest.mark.parametrize(
    ("train_images", "train", "val"),
    [(None, 18, [18, 19]), (5, 5, [18, 19]), (19, 19, [19]), (20, 20, [])],
)
def test_no_training_image_validates(tmp_path, train_images, train, val):
    write_cifar(tmp_path)
    data = Cifar10Data(root=str(tmp_path), train_images=train_images)
    data.setup("fit")
    rows = {
        split: [round(255 * float(image[0, 0, 0])) for image, _ in part]
        for split, part in data.splits.items()
    }
    assert rows == {"train": list(range(train)), "val": val, "test": list(range(20))}


@pytest.mark.parametrize(
    ("content", "train_images", "cause"),
    [
        ({"side": 28}, None, "row 0 holds no image of 32 x 32"),
        ({"first_label": 1}, None, "labels outside 0 to 9"),
        ({"rows": 0}, None, "not a Parquet file of labelled images"),
        ({}, 21, "holds 20 images"),
        ({}, 0, "at least 1"),
    ],
)
def test_unfit_cifar_data_is_refused(tmp_path, content, train_images, cause):
    write_cifar(tmp_path, **content)
    with pytest.raises(ValueError, match=cause):
        Cifar10Data(root=str(tmp_path), train_images=train_images).setup("fit")


def test_the_papers_shares():
    shards = Shares()(blobs(100), 5, np.random.default_rng(0))
    assert [len(shard) for shard in shards] == [10, 10, 20, 20, 40]


@given(st.integers(1, 30), st.floats(0.01, 100), st.integers(0, 99))
def test_dirichlet_deals_every_record_once_and_leaves_no_client_empty(clients, alpha, seed):
    shards = Dirichlet(alpha)(Subset(blobs(), range(40)), clients, np.random.default_rng(seed))
    assert sorted(np.concatenate(shards)) == list(range(40))
    assert len(shards) == clients
    assert min(map(len, shards)) >= 1


def test_a_low_alpha_skews_labels():
    data = blobs(2000)

    def skew(alpha):
        shards = Dirichlet(alpha)(data, 8, np.random.default_rng(0))
        return np.mean([abs(data.tensors[1][shard].float().mean() - 0.5) for shard in shards])

    assert skew(0.1) > 0.3 > 0.06 > skew(100)
