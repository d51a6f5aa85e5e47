import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from shapely import Polygon

from fediod.rotated_boxes.convert import crop, from_corners, to_corners, transform, wrap_angle
from fediod.rotated_boxes.overlap import iou
from fediod.rotated_boxes.suppression import nms

# Whole numbers and right angles make edges coincide, where polygon clipping tends to break.
positions = st.integers(-8, 8).map(float) | st.floats(-40, 40).map(lambda x: round(x, 3))
sides = st.integers(1, 8).map(float) | st.floats(0.5, 300)
angles = st.sampled_from([0.0, 45.0, 90.0]) | st.floats(-89.9, 90).map(lambda x: round(x, 3))
boxes = st.tuples(positions, positions, sides, sides, angles).map(
    lambda b: torch.tensor([*b[:2], max(b[2:4]), min(b[2:4]), b[4]], dtype=torch.float64)
)


def shapely_iou(first, second):
    a, b = (Polygon(to_corners(box).tolist()) for box in (first, second))
    shared = a.intersection(b, grid_size=1e-9).area
    return shared / (a.area + b.area - shared)


@given(boxes, boxes)
def test_iou_equals_shapely(first, second):
    assert float(iou(first, second)) == pytest.approx(shapely_iou(first, second), abs=1e-6)


@given(boxes, st.floats(-6, 6), st.floats(-3, 3))
def test_iou_of_near_copies_equals_shapely(box, turn, shift):
    other = box + torch.tensor([shift, 0, 0, 0, turn])
    assert float(iou(box, other)) == pytest.approx(shapely_iou(box, other), abs=1e-6)


def test_a_box_with_no_area_overlaps_nothing():
    assert iou(torch.zeros(5), torch.tensor([[0.0, 0, 4, 2, 0], [0, 0, 0, 0, 0]])).tolist() == [
        0,
        0,
    ]


def test_a_positive_angle_rises_to_the_right():
    corners = to_corners(torch.tensor([0.0, 0, 2, 0, 30]))
    assert corners[1].tolist() == pytest.approx([math.sqrt(3) / 2, -0.5])


def test_angles_wrap_into_the_convention():
    assert wrap_angle(torch.tensor([-90.0, 90, 91, -91, 360])).tolist() == [90, 90, -89, 89, 0]


@given(boxes, st.integers(0, 3), st.booleans())
def test_corners_in_any_order_give_the_box_back(box, first, reverse):
    corners = to_corners(box).roll(first, 0)
    back = from_corners(corners.flip(0) if reverse else corners)
    assert float(iou(box, back)) == pytest.approx(1)
    assert back[2] >= back[3]
    assert -90 <= back[4] <= 90


@given(boxes)
def test_a_mirror_negates_the_angle(box):
    mirrored = transform(box, torch.tensor([[-2.0, 0, 5], [0, 2, 0]]))
    expected = box * torch.tensor([-2, 2, 2, 2, -1]) + torch.tensor([5, 0, 0, 0, 0])
    assert float(iou(mirrored, expected)) == pytest.approx(1)


def test_crop_shortens_along_the_axis_and_ignores_a_stray_corner():
    half_out, corner_out, gone = [100, 50, 80, 10, 0], [50, 2, 60, 10, 0], [50, -20, 60, 10, 0]
    cropped, visible = crop(torch.tensor([half_out, corner_out, gone]).float(), 100, 100)
    assert visible.tolist() == [0.5, 1, 0]
    torch.testing.assert_close(cropped[:2], torch.tensor([[80.0, 50, 40, 10, 0], corner_out]))


@given(st.lists(st.tuples(boxes, st.integers(0, 1)), max_size=8))
def test_nms_equals_the_greedy_rule(candidates):
    kept = []
    for index, (box, kind) in enumerate(candidates):
        rivals = (candidates[k][0] for k in kept if candidates[k][1] == kind)
        if all(shapely_iou(box, rival) <= 0.3137 for rival in rivals):
            kept.append(index)
    stacked = torch.stack([box for box, _ in candidates]) if candidates else torch.zeros(0, 5)
    classes = torch.tensor([kind for _, kind in candidates])
    scores = 1 / (1 + torch.arange(len(candidates)))
    indices, voted = nms(stacked, scores, classes, 0.3137)
    assert indices.tolist() == kept
    assert voted.isfinite().all()


def test_near_squares_a_quarter_turn_apart_vote_for_the_same_square():
    guesses = torch.tensor([[50.0, 50, 21, 20, 12], [50, 50, 21, 20, -82]])
    _, voted = nms(guesses, torch.tensor([0.9, 0.9]), torch.zeros(2), 0.3)
    assert iou(voted, torch.tensor([50, 50, 20.5, 20.5, 10])) > 0.999


def test_a_kept_box_is_the_mean_of_the_guesses_that_it_suppressed():
    upright, other_class, far = [0.0, 0, 100, 20, 89], [0.0, 0, 90, 20, 90], [99.0, 0, 50, 9, 10]
    guesses = torch.tensor([[0.0, 5, 110, 20, -86], upright, other_class, far])
    kept, voted = nms(guesses, torch.tensor([0.4, 0.8, 0.3, 0.2]), torch.tensor([0, 0, 1, 0]), 0.3)
    assert kept.tolist() == [1, 2, 3]
    expected = torch.tensor([[0, 1, 102, 20, 90], other_class, far])
    assert iou(voted, expected).min() > 0.999
