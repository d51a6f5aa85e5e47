import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning import Trainer
from torch.utils.data import DataLoader

from fediod import Detector, Optimization, SyntheticData, load_model
from fediod.datamodules.detection import collate_detections
from fediod.lightning_modules.detector.head import decode_angle, encode_angle
from fediod.lightning_modules.detector.loss import detection_loss, match
from fediod.lightning_modules.detector.metrics import DetectionScores
from fediod.rotated_boxes.convert import wrap_angle
from fediod.rotated_boxes.overlap import iou
from toys import QUIET

CLASSES = ["insulator", "defect"]


def scenes(count, style="public", size=384):
    data = SyntheticData(style=style, test_images=count, image_size=size).load("test")
    return [data[index] for index in range(count)]


@pytest.mark.parametrize(
    "options",
    [{"attention": name} for name in ("cbam", "se", "eca", "none")]
    + [{"size": "s"}, {"backbone": "resnet18", "pretrained": False}, {"angle_smoothing": 0}],
)
def test_every_weight_of_every_variant_gets_a_gradient(options):
    detector = Detector(CLASSES, **options)
    images, labels = collate_detections(scenes(2, size=96))
    parts = detection_loss(detector(images), labels, detector.angle_smoothing)
    sum(parts.values()).backward()
    assert set(parts) == {"box", "confidence", "class", "angle"}
    assert all(weight.grad.isfinite().all() for weight in detector.parameters())


def test_without_an_angle_head_it_learns_and_is_scored_on_the_level_box_around_an_object():
    ((image, _),) = scenes(1, size=96)
    records = [(image, torch.tensor([[0.0, 48, 48, 50, 10, 36.87]]))] * 2
    loader = DataLoader(records, 2, collate_fn=collate_detections)
    detector = Detector(CLASSES, angles=False, optimization=Optimization(lr=0.004, cooldown=0.5))
    trainer = Trainer(max_epochs=120, **QUIET)
    trainer.fit(detector, loader)
    found = detector.detect(image.expand(2, -1, -1, -1))
    assert iou(found[0][0, 1:6], torch.tensor([48.0, 48, 46, 38, 0])) > 0.8
    detector.detect = lambda _: found  # running statistics mean little after one image
    assert trainer.test(detector, loader, verbose=False)[0]["test/map50"] == 1


def test_a_higher_min_score_only_drops_detections():
    detector, (images, _) = load_model("public"), collate_detections(scenes(4))
    for all_, sure in zip(detector.detect(images), detector.detect(images, 0.5), strict=True):
        assert sure.equal(all_[all_[:, 6] >= 0.5])


def test_a_folded_copy_detects_the_same_and_leaves_the_original_whole():
    detector, (images, _) = load_model("public"), collate_detections(scenes(4))
    folded = detector.folded()
    assert not any(".norm." in name for name in folded.state_dict())
    assert any(".norm." in name for name in detector.state_dict())
    expected = detector.detect(images, 0.1)
    assert sum(map(len, expected)) >= 4
    torch.testing.assert_close(folded.detect(images, 0.1), expected, atol=0.01, rtol=0)


def test_hard_labels_are_the_papers_whole_degrees():
    targets = encode_angle(torch.tensor([-89.0, 0.4, 90, -89.7]), smoothing=0)
    assert targets.nonzero()[:, 1].tolist() == [0, 89, 179, 179]


@given(st.floats(-89.99, 90))
def test_a_smooth_label_decodes_to_its_angle(degrees):
    logits = encode_angle(torch.tensor([degrees]), smoothing=2).logit(1e-7)
    assert abs(wrap_angle(decode_angle(logits) - degrees)) < 0.05


@pytest.mark.parametrize("size", [(3, 2), (30, 20), (400, 5), (900, 800)])
def test_an_object_of_any_shape_is_matched(size):
    predictions = Detector(CLASSES)(torch.zeros(1, 3, 64, 64, dtype=torch.uint8))
    _, cells, _, _ = match(predictions, torch.tensor([[[0.0, 32, 32, *size, 10]]]))
    assert len(cells) > 0


def test_the_loss_of_a_batch_is_the_mean_of_its_images_losses():
    detector, records = Detector(CLASSES).eval(), scenes(3, size=128)
    records[1] = (records[1][0], torch.zeros(0, 6))

    def loss(batch):
        images, labels = collate_detections(batch)
        return sum(detection_loss(detector(images), labels, 4).values()).item()

    assert loss(records) == pytest.approx(sum(loss([one]) for one in records) / 3, rel=1e-5)


def test_training_brings_predictions_onto_their_labels():
    ((image, labels),) = records = scenes(1, size=128)
    detector = Detector(CLASSES, optimization=Optimization(lr=0.004, cooldown=0.5))
    loader = DataLoader(records * 2, 2, collate_fn=collate_detections)
    Trainer(max_epochs=120, **QUIET).fit(detector, loader)
    best = detector.detect(image.expand(2, -1, -1, -1))[0][0]
    assert iou(best[1:6], labels[labels[:, 0] == best[0], 1:]).max() > 0.7


def test_the_shipped_model_is_public_and_finds_drawn_insulators():
    detector, scores = load_model("public"), DetectionScores(CLASSES)
    images, labels = collate_detections(scenes(24))
    for detections, padded in zip(detector.detect(images), labels, strict=True):
        scores.add(detections, padded[padded[:, 0] >= 0])
    assert detector.privacy_spent is None
    assert scores.compute([0.25, 0.25])["ap50/insulator"] > 0.85


def rod(kind, y, angle=0.0, score=None):
    return [kind, 100.0, y, 110, 10, angle] + ([] if score is None else [score])


def test_scores_of_a_worked_case():
    # By score: a hit, its duplicate, the wrong class, a hit. The third insulator is missed.
    found = [
        rod(0, 0, score=0.9),
        rod(0, 1, score=0.8),
        rod(1, 50, score=0.7),
        rod(0, 50, score=0.6),
    ]
    scores = DetectionScores([*CLASSES, "absent"])
    scores.add(torch.tensor(found), torch.tensor([rod(0, 0), rod(0, 50), rod(0, 100)]))
    scores.add(torch.zeros(0, 7), torch.tensor([rod(1, 0)]))
    scores.add(torch.zeros(0, 7), torch.zeros(0, 6))
    result = scores.compute([0.75] * 3)
    assert result["ap50/insulator"] == pytest.approx((1 + 2 / 3) / 3)
    assert result["map50"] == pytest.approx((1 + 2 / 3) / 6)
    assert result["class_precision/insulator"] == pytest.approx(1 / 2)
    assert result["recall"] == pytest.approx(1 / 6)
    assert "ap50/absent" not in result
    assert scores.best_thresholds()[0] <= 0.6


def test_a_class_with_low_scores_gets_a_threshold_of_its_own():
    hits = [rod(0, 0, score=0.9), rod(1, 50, score=0.3)]
    false = [rod(0, 200, score=0.5), rod(1, 200, score=0.1)]
    scores = DetectionScores([*CLASSES, "absent"])
    scores.add(torch.tensor(hits + false), torch.tensor([rod(0, 0), rod(1, 50)]))
    thresholds = scores.best_thresholds()
    assert thresholds == [0.7, 0.2, 0.25]
    assert scores.compute(thresholds)["precision"] == scores.compute(thresholds)["recall"] == 1


@pytest.mark.parametrize(("degrees", "ap"), [(5, 1), (9, 0)])
def test_a_few_degrees_decide_a_match(degrees, ap):
    scores = DetectionScores(CLASSES)
    scores.add(torch.tensor([rod(0, 0, degrees, score=0.9)]), torch.tensor([rod(0, 0)]))
    assert scores.compute([0.5, 0.5])["map50"] == ap
