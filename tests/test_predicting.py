"""What `predict` and `export` hand to other tools."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from fediod import FolderData, SyntheticData, load_model, save_model
from fediod.datamodules.images import fit_image, pad_to_square
from fediod.privacy.guarantee import Guarantee
from fediod.privacy.provenance import record_spend
from fediod.rotated_boxes.convert import from_corners, to_corners
from fediod.rotated_boxes.overlap import iou
from labelled import photo, put


def scene(index):
    return SyntheticData(style="public").sources("test")[index].read()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("labels", ["dota", "yolo"])
def test_predictions_read_back_as_labels_with_one_angle_convention(cli, labels):
    pixels, truth = scene(1)
    exif = Image.Exif()
    exif[0x0112] = 6
    large = Image.fromarray(np.rot90(cv2.resize(pixels, None, fx=6, fy=6)))
    large.save(put("photos/val/large.jpg", b""), exif=exif)
    put("photos/val/nothing.png", Image.new("RGB", (90, 300)))
    put("photos/val/torn.jpg", Path("photos/val/large.jpg").read_bytes()[:9000])
    outcome = cli("predict", "weights=public", "source=photos", f"labels={labels}", "out=found")
    assert "torn.jpg: the image is damaged" in outcome.err

    data = FolderData("found/dataset")
    read, nothing = (torch.tensor(source.labels) for source in data.sources("val"))
    found = json.loads(Path("found/predictions.json").read_text())
    predicted = from_corners(torch.tensor([entry["polygon"] for entry in found]))
    assert [data.class_names[int(kind)] for kind in read[:, 0]] == [e["class"] for e in found]
    assert iou(read[:, 1:], predicted).min() > 0.99
    assert iou(read[:, None, 1:] / torch.tensor([6, 6, 6, 6, 1]), truth[:, 1:]).max() > 0.7
    assert len(nothing) == 0


def test_the_kind_of_drawing_changes_no_result(cli):
    put("a.jpg", Image.fromarray(cv2.resize(scene(1)[0], None, fx=6, fy=6)))
    kinds = ("full", "reduced", "none")
    for kind in kinds:
        cli("predict", "weights=public", "source=a.jpg", f"drawings={kind}", f"out={kind}")
    assert len({Path(kind, "predictions.json").read_text() for kind in kinds}) == 1
    assert [cv2.imread(f"{kind}/a.jpg").shape[1] for kind in kinds[:2]] == [2496, 1248]
    assert not Path("none/a.jpg").exists()


@pytest.mark.filterwarnings("default::UserWarning")
def test_images_that_cannot_be_read_are_named_and_stop_nothing(cli):
    put("photos/a.bmp", Image.new("1", (1_100_000, 1)))
    put("photos/b.tif", Image.new("F", (9, 9)))
    put("photos/c.HEIC", b"")
    put("photos/d.png", photo())
    outcome = cli("predict", "weights=public", "source=photos", "out=found")
    for cause in ("a.bmp: OpenCV can't decode", "b.tif: its pixels are floating", "such as c.HEIC"):
        assert cause in outcome.err
    assert {path.name for path in Path("found").iterdir()} == {"d.png", "predictions.json"}


def test_a_photo_is_copied_where_links_are_not_allowed(cli, monkeypatch):
    def refuse(*_):
        raise PermissionError("no links here")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    original = put("photos/a.png", photo())
    assert cli("predict", "weights=public", "source=photos", "labels=yolo", "out=found").code == 0
    assert Path("found/dataset/images/a.png").read_bytes() == original.read_bytes()


def test_an_interrupted_run_keeps_what_it_has_found(cli, monkeypatch):
    def interrupt_at_b(path, pixels):
        if path.stem == "b":
            raise KeyboardInterrupt

    monkeypatch.setattr("fediod.commands.predict.write_image", interrupt_at_b)
    for name in "ab":
        put(f"photos/{name}.png", Image.fromarray(scene(1)[0]))
    with pytest.raises(KeyboardInterrupt):
        cli("predict", "weights=public", "source=photos", "out=found")
    found = json.loads(Path("found/predictions.json").read_text())
    assert {entry["image"] for entry in found} == {"a.png"}


def test_a_batch_of_mixed_shapes_gives_each_photo_its_own_boxes(cli):
    for name, index, turns in (("a", 1, 0), ("b", 2, 1), ("c", 3, 0)):
        put(f"photos/{name}.png", Image.fromarray(np.rot90(scene(index)[0], turns)))
    cli("predict", "weights=public", "source=photos", "out=all")
    together = json.loads(Path("all/predictions.json").read_text())
    for name in "abc":
        cli("predict", "weights=public", f"source=photos/{name}.png", f"out={name}")
        alone = json.loads(Path(name, "predictions.json").read_text())[0]
        best = next(entry for entry in together if entry["image"] == alone["image"])
        np.testing.assert_allclose(best["polygon"], alone["polygon"], atol=0.05)


def test_bfloat16_finds_the_same_objects(cli):
    put("a.png", Image.fromarray(scene(1)[0]))
    for on in (False, True):
        cli("predict", "weights=public", "source=a.png", f"bfloat16={on}", f"out={on}_")
    exact, fast = (json.loads(Path(f"{on}_/predictions.json").read_text()) for on in (False, True))
    assert fast != exact
    best = torch.tensor([exact[0]["polygon"]])
    others = torch.tensor([entry["polygon"] for entry in fast])
    assert iou(from_corners(best), from_corners(others)).max() > 0.95


def test_two_photos_never_share_a_label_file(cli):
    put("photos/a.jpg", photo())
    put("photos/a.png", photo())
    outcome = cli("predict", "weights=public", "source=photos", "labels=yolo", "out=found")
    assert "both write" in outcome.err
    assert not Path("found").exists()


def test_onnxruntime_gives_the_same_boxes(cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    detector, spent = load_model("public"), Guarantee(mechanism="none")
    record_spend(detector, spent)
    save_model(detector, "model.safetensors")
    outcome = cli("export", "weights=model.safetensors", "min_score=0.02")
    assert outcome.code == 0, outcome.err
    assert "would be overwritten" in cli("export", "weights=model.safetensors").err
    assert b"module.py" not in Path("model.onnx").read_bytes()

    session = onnxruntime.InferenceSession("model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["class_names"]) == ["insulator", "defect"]
    assert json.loads(metadata["privacy"]) == spent.to_dict()
    counts = []
    for pixels in [*(scene(index)[0] for index in range(6)), np.zeros((9, 9, 3), np.uint8)]:
        image = pad_to_square(fit_image(pixels, detector.image_size)[0])
        (expected,) = detector.detect(torch.from_numpy(image).permute(2, 0, 1)[None], 0.02)
        classes, scores, polygons = session.run(None, {"image": image})
        assert classes.tolist() == expected[:, 0].tolist()
        np.testing.assert_allclose(scores, expected[:, 6], atol=1e-4)
        np.testing.assert_allclose(polygons, to_corners(expected[:, 1:6]), atol=0.05)
        counts.append(len(classes))
    assert max(counts) > 2
    assert counts[-1] == 0
