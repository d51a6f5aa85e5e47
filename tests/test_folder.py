"""A user's folder as a data set, and `fediod inspect`."""

import csv
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset

from fediod import Detector, FolderData, load_model
from fediod.datamodules.detection import collate_detections, load_example
from fediod.datamodules.partition import Natural
from fediod.lightning_modules.detector.class_outputs import fit_class_outputs
from labelled import BOX, FORMATS, fill, label_text, photo, put

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def stems(data):
    splits = ("train", "val", "test")
    return [sorted(int(source.path.stem) for source in data.sources(split)) for split in splits]


@pytest.mark.parametrize(
    ("kind", "images", "labels"),
    [
        ("rolabelimg", "{}", "{}"),
        ("rolabelimg", "{}/JPEGImages", "{}/Annotations"),
        ("dota", "{}/images", "{}/labelTxt-v1.0"),
        ("yolo", "images/{}", "labels/{}"),
        ("yolo", "{}_images", "{}_labels"),
        ("yolo", "export/{}/images", "export/{}/labels"),
    ],
)
def test_each_tools_layout(kind, images, labels):
    for split, numbers in {"Train": (0, 1), "valid": (2, 3), "test": (4, 5)}.items():
        fill(f"d/{images.format(split)}", f"d/{labels.format(split)}", kind, numbers)
    put("d/data.yaml", "path: elsewhere\nnames:\n  0: pole\n  1: nest\n")
    data = FolderData("d", image_size=320)
    assert (data.class_names, data.sites) == (("pole", "nest"), ())
    assert stems(data) == [[0, 1], [2, 3], [4, 5]]
    expected = torch.tensor([[1, *np.multiply(BOX[:4], 2).tolist(), BOX[4]]])
    torch.testing.assert_close(data.load("val")[1][1], expected, atol=0.05, rtol=0)


def test_vocs_lists_of_splits():
    fill("d/VOC2007/JPEGImages", "d/VOC2007/Annotations", "rolabelimg")
    put("d/VOC2007/ImageSets/Main/val.txt", "1\r\n")
    put("d/VOC2007/ImageSets/Main/test.txt", "2\n\n")
    assert stems(FolderData("d")) == [[0, 3], [1], [2]]


def test_a_list_that_finds_no_image_makes_no_others_public():
    fill("d/images", "d/labels")
    put("d/test.txt", "\n")
    put("d/val.txt", "D:\\work\\images\\1.png\n")
    with pytest.raises(ValueError, match=r"val.txt: no image is where it says"):
        FolderData("d")
    put("d/val.txt", f".\\images\\1.png\n{Path('d/images/2.png').resolve()}\n")
    assert stems(FolderData("d"))[:2] == [[0, 3], [1, 2]]


def test_a_stale_list_does_no_harm_beside_its_splits_folder():
    fill("d/train")
    fill("d/val", numbers=[4])
    put("d/val.txt", "/elsewhere/val/4.png\n")
    assert stems(FolderData("d"))[1] == [4]


def test_a_folder_with_nothing_to_train_on_says_so():
    fill("d")
    with pytest.raises(ValueError, match="no image to train on"):
        FolderData("d", test_share=1).train_dataloader()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_folder_that_is_only_scored_gets_no_warning_about_training():
    fill("d")
    assert stems(FolderData("d", test_share=1))[2] == [0, 1, 2, 3]


def test_a_val_folder_alone_also_tests_and_nothing_else_becomes_public():
    fill("d/north", numbers=range(10))
    fill("d/val", numbers=(10, 11))
    with pytest.warns(UserWarning, match="same 2 images validate and test"):
        assert stems(FolderData("d")) == [list(range(10)), [10, 11], [10, 11]]


def test_held_out_images_are_announced_and_stay_put_as_the_folder_grows():
    fill("d/north", numbers=range(20))
    fill("d/south", numbers=range(20, 30))
    with pytest.warns(UserWarning, match="of the sites' 30 images are held out.*PUBLIC"):
        before = stems(FolderData("d"))
    fill("d/east", numbers=range(30, 50))
    assert [[n for n in split if n < 30] for split in stems(FolderData("d"))] == before


def test_sites_are_clients_and_may_number_their_classes_differently():
    for site, numbers in {"北": (0, 1, 2), "south": (3, 4), "val": (5,)}.items():
        fill(f"d/{site}/images", f"d/{site}/labels", "yolo", numbers)
    put("d/classes.txt", "pole\nnest\n")
    put("d/south/labels/classes.txt", "nest\npole\n")
    data = FolderData("d")
    train = data.load("train")
    assert (data.sites, train.owners) == (("south", "北"), [0, 0, 1, 1, 1])
    assert train.targets == [0, 1, 0, 1, 0]

    def deal(dataset, clients):
        return [shard.tolist() for shard in Natural()(dataset, clients, np.random.default_rng(0))]

    assert deal(train, 2) == [[0, 1], [2, 3, 4]]
    assert deal(Subset(train, [4, 0]), 2) == [[1], [0]]
    assert deal(train, 1) == [[0, 1, 2, 3, 4]]
    with pytest.raises(ValueError, match="2 sites, too few for 3"):
        deal(train, 3)
    with pytest.raises(ValueError, match="needs data with sites"):
        deal(data.load("val"), 1)


def test_unnamed_yolo_classes_are_called_by_their_index():
    fill("d", kind="yolo", numbers=(1, 3, 5))
    assert FolderData("d").class_names == ("0", "1")


def test_unnamed_yolo_classes_never_join_named_ones():
    fill("d/images", "d/labels", "yolo")
    put("d/images/classes.txt", "pole\nnest\n")
    with pytest.raises(ValueError, match="nothing names the class indices in 4"):
        FolderData("d")


def test_a_mistyped_class_is_a_fault_unless_it_is_listed():
    fill("d")
    put("d/1.txt", label_text("dota", [("Pole.", BOX)]))
    with pytest.raises(ValueError, match=r"1.txt: is 'Pole.' the class 'pole'"):
        FolderData("d")
    put("d/classes.txt", "pole\nPole.")
    assert FolderData("d").class_names == ("pole", "Pole.", "nest")


def test_an_image_stands_once_however_often_it_was_copied():
    fill("d/train", numbers=range(3))
    fill("d/train/again", numbers=(1, 3))
    fill("d/val", numbers=[2])
    Image.open("d/train/0.png").save("d/train/9.bmp")
    shutil.copy("d/train/0.txt", "d/train/9.txt")
    with pytest.warns(UserWarning, match="double its epsilon: 3"):
        assert stems(FolderData("d", class_names=["pole", "nest"]))[:2] == [[0, 1, 3], [2]]


def test_a_jpeg_and_its_lossless_copy_are_one_record():
    fill("d/val", numbers=[1])
    put("d/train/a.jpg", photo(size=(2200, 1100)))
    put("d/train/b.png", Image.open("d/train/a.jpg"))
    for name in "ab":
        put(f"d/train/{name}.txt", "")
    assert len(FolderData("d").sources("train")) == 1


def test_a_later_check_decodes_only_the_photos_that_changed(monkeypatch):
    fill("d")
    FolderData("d")
    shutil.copy("d/0.png", "d/1.png")
    monkeypatch.setattr(cv2, "imdecode", decode := Mock(wraps=cv2.imdecode))
    assert sum(map(len, stems(FolderData("d")))) == 3
    assert decode.call_count == 1


def test_a_damaged_or_unwritable_cache_only_costs_time():
    fill("d")
    expected = stems(FolderData("d"))
    (stored,) = Path("cache").rglob("*.json")
    stored.write_text("[1")
    assert stems(FolderData("d")) == expected
    shutil.rmtree("cache")
    put("cache", "a file")
    with pytest.warns(UserWarning, match="can't be kept"):
        assert stems(FolderData("d")) == expected


def test_a_32_bit_tiff_is_not_called_damaged():
    put("d/a.tif", Image.new("I", (9, 9)))
    put("d/a.txt", "")
    with pytest.raises(ValueError, match=r"a.tif: its pixels are signed or 32-bit"):
        FolderData("d")


def test_an_empty_label_file_is_background_and_a_missing_one_is_reported():
    fill("d/train")
    fill("d/val", numbers=[4])
    put("d/train/1.txt", "")
    Path("d/train/2.txt").unlink()
    with pytest.warns(UserWarning, match=r"without a label file.*: 1, such as d/train/2.png"):
        train = FolderData("d").load("train")
    assert [len(labels) for _, labels in train] == [1, 0, 1]


def test_images_read_the_same_however_they_were_saved():
    grey = photo().convert("L")
    versions = {
        "clean/a.png": photo(),
        "grey/a.PNG": grey,
        "alpha/绝缘子 (1).png": photo().convert("RGBA"),
        "deep/a.b.TIF": Image.fromarray(np.asarray(grey).astype(np.uint16) * 257),
    }
    seen = []
    for name, image in versions.items():
        path = put(Path(name).parent / "val" / Path(name).name, image)
        put(path.with_suffix(".TXT"), label_text("dota", [("pole", BOX)]))
        put(path.with_name(f"._{path.name}"), "macOS's side file")
        seen.append(FolderData(path.parts[0], image_size=64).load("val")[0])
    torch.testing.assert_close(seen[1:], seen[:1] * 3, atol=0, rtol=0)


def test_all_broken_files_are_named_at_once():
    fill("d", numbers=range(7))
    put("d/0.txt", "\n1 2 3\n")
    put("d/1.png", "not a photo")
    put("d/1.txt", "oops")
    put("d/2.png", Path("d/2.png").read_bytes()[:-900])
    put("d/3.xml", "<annotation/>")
    put("d/4.jpg", photo())
    put("d/data.yaml", "names: [")
    with pytest.raises(ValueError, match="mended") as raised:
        FolderData("d", class_names=["pole"])
    faults = ("0.txt:2:", "1.png: it is not", "1.txt:1:", "2.png: the image is damaged", "3.xml")
    for fault in (*faults, "4.jpg", "5.txt:1: the class 'nest'", "data.yaml: broken YAML"):
        assert fault in str(raised.value)


@pytest.mark.parametrize("kind", FORMATS[:2])
def test_a_pattern_chooses_between_two_sets_of_labels(kind):
    fill("d/images", "d/Annotations", "rolabelimg")
    fill("d/images", "d/labelTxt", "dota")
    pattern = "labelTxt/*" if kind == "dota" else "*.xml"
    assert sum(map(len, stems(FolderData("d", labels=pattern)))) == 4


def test_no_pixels_are_kept_until_they_are_used_and_then_only_small_ones():
    fill("d", size=(1600, 1200), numbers=range(3))
    before = load_example.cache.currsize
    dataset = FolderData("d", image_size=64).load("test")
    assert load_example.cache.currsize == before
    assert dataset[0][0].shape == (3, 64, 64)
    assert load_example.cache.currsize == before + 64 * 64 * 3


def test_a_records_gradient_ignores_the_shapes_of_its_neighbours():
    for number, size in enumerate([(300, 100), (120, 400), (128, 128)]):
        fill("d/val", numbers=[number], size=size)
    records = list(FolderData("d", image_size=96).load("val"))
    detector = Detector(["nest", "pole"]).eval()
    detector.log_dict = lambda values: None

    def gradient(batch):
        loss = detector.training_step(collate_detections(batch), 0) * len(batch)
        return torch.autograd.grad(loss, detector.head.objectness[0].weight)[0]

    alone = sum(gradient([record]) for record in records)
    torch.testing.assert_close(gradient(records), alone, atol=1e-5, rtol=1e-3)


def test_matching_classes_keep_their_weights():
    public, own = load_model("public"), Detector(["nest", "Defect", "insulator"])
    own.load_state_dict(fit_class_outputs(public.state_dict(), public.class_names, own))
    images = torch.randint(256, (1, 3, 64, 64), dtype=torch.uint8)
    torch.testing.assert_close(own.eval()(images).classes[..., [2, 1]], public(images).classes)
    assert own.score_thresholds[[2, 1]].equal(public.score_thresholds)


def test_inspect_counts_lists_and_draws_even_with_faults(cli):
    fill("d/north", numbers=range(3))
    fill("d/=south", numbers=(3, 4))
    fill("d/val", numbers=(5, 6))
    put("d/north/9.png", photo())
    outcome = cli("inspect", "data=folder", "data.root=d", "pictures=7", "out=seen")
    assert outcome.code == 0, outcome.err
    rows = [line.split() for line in outcome.out.splitlines()]
    assert rows[0] == ["images", "empty", "nest", "pole"]
    assert ["site", "north", "3", "0", "1", "2"] in rows
    listing = csv.DictReader(Path("seen/files.csv").read_text().splitlines())
    uses = {row["file"]: row["use"] for row in listing}
    assert uses["d/val/5.png"] == "val"
    assert "without a label" in uses["d/north/9.png"]

    clients = csv.DictReader(Path("seen/clients.csv").read_text().splitlines())
    assert [row["sites"] for row in clients] == ["'=south", "north"]

    picture = cv2.imread("seen/pictures/val/5.png.jpg").astype(int)
    yellow = np.argwhere(picture[..., 2] - picture[..., 0] > 120)
    assert np.median(yellow, axis=0) == pytest.approx((50 * 8, 70 * 8), abs=60)
    assert "would be overwritten" in cli("inspect", "data.root=d", "out=seen").err

    put("d/north/0.txt", "oops")
    outcome = cli("inspect", "data.root=d", "pictures=0", "out=again")
    assert (outcome.code, "site north" in outcome.out) == (1, True)
    assert "north/0.txt:1:" in outcome.err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_inspect_takes_names_that_are_not_utf8(cli):
    site = os.fsdecode("绝缘子".encode("gbk"))
    fill(f"d/{site}")
    fill("d/south", numbers=range(4, 8))
    put(f"d/{site}/9.png", photo())
    outcome = cli("inspect", "data.root=d", "pictures=0", "out=seen")
    assert outcome.code == 0, outcome.err
    assert len(Path("seen/files.csv").read_text().splitlines()) == 10


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("pictures=1", "data.root=DIR"),
        ("data.root=nowhere", "no folder nowhere"),
        ("data.root=.", "No image has a label file"),
        ("pictures=many", "whole number"),
    ],
)
def test_inspect_says_what_it_needs(cli, option, cause):
    assert cause in cli("inspect", option).err
