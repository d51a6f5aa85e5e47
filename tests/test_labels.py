"""One label file at a time: the formats, their variations and their faults."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from fediod.datamodules.images import Header, read_header, read_image, read_reduced
from fediod.datamodules.labels import dota, names, yolo
from fediod.datamodules.labels.boxes import read_boxes
from fediod.rotated_boxes.convert import from_corners
from fediod.rotated_boxes.overlap import iou
from labelled import (
    BOX,
    FORMATS,
    SIZE,
    corners,
    label_text,
    level_object,
    photo,
    put,
    rotated_object,
    tags,
    xml,
)

PLAIN = Header(SIZE, orientation=1, is_jpeg=False)
LINE = "10 10 50 10 50 20 10 20"


def read(content, header=PLAIN, listed=("pole", "nest")):
    data = content.encode() if isinstance(content, str) else content
    return read_boxes(put("a.xml" if b"<" in data else "a.txt", data), header, listed)


def overlap(first, second):
    return float(iou(torch.tensor(first), torch.tensor(second)))


def bright_box(pixels):
    points = np.argwhere(pixels[..., 0] > 160)[:, ::-1].astype(np.float32) + 0.5
    return from_corners(torch.from_numpy(cv2.boxPoints(cv2.minAreaRect(points)))).tolist()


boxes = st.tuples(
    st.floats(1, 159), st.floats(1, 119), st.floats(5, 200), st.floats(5, 50), st.floats(-90, 90)
)
letters = st.characters(categories=("L", "N", "P", "Zs"), exclude_characters=',;<"')
class_names = st.text(letters, min_size=1, max_size=12).map(names.tidy).filter(bool)


@pytest.mark.parametrize("kind", FORMATS)
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(boxes, class_names)
def test_a_box_and_its_name_survive_a_round_trip(kind, box, name):
    points = corners(box).flatten().tolist()
    written = {
        "rolabelimg": xml([rotated_object(name, box)]),
        "dota": dota.format_line(name, points),
        "yolo": yolo.format_line(1, points, SIZE),
    }
    listed = names.parse(Path("data.yaml"), names.format_yaml(["other", name]).encode())
    (found,), faults = read(written[kind], listed=listed)
    assert (found.name, faults) == (name, [])
    assert overlap(found.box, box) > 0.99


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 80), st.integers(0, 60), st.integers(2, 80), st.integers(2, 60))
def test_a_voc_box_survives_a_round_trip(left, top, width, height):
    (found,), _ = read(xml([level_object("pole", left, top, left + width, top + height)]))
    assert overlap(found.box, (left + width / 2, top + height / 2, width, height, 0)) > 0.999


def test_rolabelimg_turns_clockwise_in_radians_and_mixes_both_kinds_of_box():
    falling = tags(name="pole", robndbox=tags(cx=80, cy=60, w=100, h=10, angle=0.6435))
    (rotated, level), _ = read(xml([falling, level_object("nest", 10, 20, 50, 30)]))
    pixels = np.zeros((120, 160, 3), np.uint8)
    outline = [(43, 26), (123, 86), (117, 94), (37, 34)]  # from the top left to the bottom right
    cv2.fillPoly(pixels, [np.array(outline)], (255, 255, 255))
    assert overlap(rotated.box, bright_box(pixels)) > 0.85
    assert level.box == pytest.approx((30, 25, 40, 10, 0), abs=1e-3)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_corner_just_outside_the_image_keeps_its_rectangle(kind):
    box = (36.0, 26.0, 80.0, 20.0, 30.0)
    assert corners(box).min() < 0
    (found,), _ = read(label_text(kind, [("pole", box)]))
    assert found.box == pytest.approx(box, abs=0.02)


def test_cvats_rotated_box_is_not_taken_for_a_level_one():
    def faults(degrees):
        turn = tags(attributes=tags(attribute=tags(name="rotation", value=degrees)))
        return read(xml([level_object("pole", 10, 10, 50, 20) + turn]))[1]

    assert faults(0.0) == []
    assert "a.xml:3: CVAT's `rotation`" in faults(30.0)[0]


def test_a_listed_name_keeps_its_number_without_a_difficulty():
    found, _ = read(f"{LINE} type 1\n{LINE} type 2 0", listed=("type 1", "type 2"))
    assert [box.name for box in found] == ["type 1", "type 2"]


def test_a_box_whose_centre_is_outside_is_cut_to_the_image():
    (found,), _ = read("-60 10 40 10 40 20 -60 20 pole 0")
    assert found.box == pytest.approx((20, 15, 40, 10, 0), abs=1e-3)


@pytest.mark.parametrize(
    "content",
    [
        f"imagesource:GoogleEarth\ngsd:0.146\n{LINE} pole 0\n",
        "10, 10, 50, 10, 50, 20, 10, 20, pole, 1",
        '"10","10","50","10","50","20","10","20","pole"\n,,,,,,,,',
        f"\ufeff{LINE} pole 0\r\n\r\n",
        f"  {LINE.replace(' ', chr(9))}  pole 2 \r",
        "1e1 10.0 50 20 50 10 10 20 pole 0",
        f"{LINE} pole 0\n{LINE} pole 0",
        "0 .0625 .083333 .3125 .083333 .3125 .166667 .0625 .166667 0.93",
        "\ufeff" + xml([level_object(" pole\n", 10, 10, 50.0, 20)], (0, 0)).replace("\n", "\r\n"),
        xml([level_object("pole", 20, 20, 100, 40)], (320, 240)),
        xml([level_object("pole", 10, 10, 50, 20)]).encode("utf-16"),
    ],
)
def test_variations_read_like_the_clean_file(content):
    (found,), faults = read(content)
    assert (found.name, faults) == ("pole", [])
    assert found.box == pytest.approx((30, 15, 40, 10, 0), abs=1e-3)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (f"{LINE} pole 0\n\n10 10 50 pole", "a.txt:3: DOTA and YOLO-OBB have at least 9"),
        (f"{LINE.replace('50', 'nan')} pole 0", "a.txt:1: 'nan' is not a number"),
        (f"{LINE.replace('50', '1e30')} pole 0", "beyond the limit"),
        (f"{LINE.replace('50', '50,5')} pole 0", "decimals with a point"),
        (f"{LINE} 30 pole 0", "expected DOTA's 8 coordinates"),
        ("10,10,50,10,50,20,10,20,,0", "expected DOTA's 8 coordinates, class"),
        (f"#REF! {LINE[3:]} pole 0", "'#REF!' is not a number"),
        (f"{LINE} pole 0.93", "difficulty"),
        (f"0 {LINE}", "coordinates from 0 to 1"),
        ("0 0.5 0.5 0.2 0.1", "at least 9 fields, not 5"),
        ("2 .1 .1 .5 .1 .5 .2 .1 .2", "no class 2"),
        ("-1 .1 .1 .5 .1 .5 .2 .1 .2", "class index"),
        ("10 10 20 20 30 30 40 40 pole 0", "no area"),
        ("510 10 550 10 550 20 510 20 pole 0", "outside the image"),
        (f"{LINE} pôle 0".encode("cp1252"), "not UTF-8"),
        ("<annotation>\n<object>\n</annotation>", "a.xml:3: broken XML"),
        ("<annotations/>", "not <annotation>"),
        (xml([tags(name="pole")]), "a.xml:3: the object has neither"),
        (xml([level_object("", 1, 1, 9, 9)]), "no <name>"),
        (xml([tags(name="a", robndbox=tags(cx=9, cy=9, w=9, h=9))]), "lacks <angle>"),
        (xml([tags(name="a", robndbox=tags(cx=9, cy=9, w=9, h=9, angle=45))]), "radians"),
        (xml([], (500, 100)), "<size> is 500 x 100, but the image is 160 x 120"),
        ('<!DOCTYPE a [<!ENTITY b "bb">]><annotation>&b;</annotation>', "entities are refused"),
        pytest.param("<a>" * 2_000_000, "limit of 4 MB", id="huge"),
    ],
)
def test_a_fault_is_named(content, fault):
    (found,) = read(content)[1]
    assert fault in found


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_pixels_and_labels_agree_under_exif_rotation(orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    photo().save(path := Path(f"a{suffix}"), exif=exif)
    header, pixels = read_header(path), read_image(path)
    with Image.open(path) as image:
        upright = bright_box(np.asarray(ImageOps.exif_transpose(image)))
    assert header.size == pixels.shape[1::-1]

    as_stored = label_text("rolabelimg", [("pole", BOX)])
    for content in (as_stored, label_text("yolo", [("pole", upright)], header.size)):
        (found,), _ = read(content, header)
        assert overlap(found.box, bright_box(pixels)) > 0.85


def test_a_rotation_that_only_xmp_claims_turns_neither_pixels_nor_size():
    photo().save(path := Path("a.jpg"), xmp=b'<x tiff:Orientation="6"/>')
    assert read_header(path).size == read_image(path).shape[1::-1] == SIZE


def test_an_xml_files_size_says_whether_its_tool_turned_the_photo():
    header = Header(SIZE[::-1], orientation=6, is_jpeg=True)
    (found,), _ = read(label_text("rolabelimg", [("pole", BOX)], header.size), header)
    assert found.box == pytest.approx(BOX, abs=1e-3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 100_000])
def test_an_absurd_image_is_refused_from_its_header(side):
    content = bytearray(put("a.png", photo()).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(ValueError, match="limit of 160 megapixels"):
        read_image(put("a.png", bytes(content)))


def test_a_large_jpeg_is_decoded_small():
    large = (610, 400, 700, 100, 30.0)
    pixels, scale = read_reduced(put("a.jpg", photo([large], (1203, 901))), 128)
    assert (scale, pixels.shape) == (1 / 4, (226, 301, 3))
    assert overlap(bright_box(pixels), (*np.multiply(large[:4], scale).tolist(), 30)) > 0.95
