"""Folders, pairs and lists of image files, and images in records that are not for detection."""

import os

from tests.check.support import findings, write
from tests.damage import framed, offsets
from tests.detection.examples import bomb, example, picture, turned


def by_name(result):
    return sorted((os.path.basename(path), kind) for kind, path in findings(result, "path"))


def test_a_folder(check):
    files = {
        "sound.jpg": (picture(), None),
        "cmyk.jpg": (picture(mode="CMYK"), None),
        "really a png.jpg": (picture(kind="PNG", mode="P"), None),
        "sound.bmp": (picture(kind="BMP"), None),
        "bomb.png": (bomb(), "too_many_pixels"),
        "cut.jpg": (picture()[:-200], "undecodable_image"),
        "cut.png": (picture(kind="PNG")[:-200], "undecodable_image"),
        "stub.png": (picture(kind="PNG")[:18], "undecodable_image"),
        "empty.jpg": (b"", "undecodable_image"),
        "tiff.jpg": (picture(kind="TIFF"), "undecodable_image"),
        "thin.jpg": (picture(2, 40), "too_small"),
        "turned.jpg": (turned(), "exif_rotation"),
    }
    for name, (data, _) in files.items():
        write(os.path.join("photos", "cats", name), data)
    write("photos/._sound.jpg", b"what macOS leaves behind")
    result = check("photos")
    assert by_name(result) == sorted((name, kind) for name, (_, kind) in files.items() if kind)
    assert (result["checked"][0]["images"], result["warnings"]) == (len(files), 1)


def test_the_limits_are_options(check):
    write("thin.png", picture(2, 40, "PNG"))
    write("large.png", picture(9, 9, "PNG"))
    assert by_name(check(".", "--min-size", "2", "--max-pixels", "80")) == [("large.png", "too_many_pixels")]


def test_pairs(check):
    for name in ("fits", "off", "half", "alone"):
        write("set/images/{}.jpg".format(name), picture())
    for name, size in (("fits", (24, 32)), ("off", (25, 32)), ("half", (12, 16)), ("spare", (24, 32))):
        write("set/labels/{}.png".format(name), picture(*size, kind="PNG"))
    expected = [("alone.jpg", "unpaired"), ("half.png", "scaled_label"), ("off.png", "mismatched")]
    assert by_name(check("set")) == by_name(check("set/images", "set/labels")) == expected + [("spare.png", "unpaired")]


def test_a_list_names_the_line_of_each_fault(check):
    write("set/a b.jpg", picture())
    write("set/a.png", picture(kind="PNG"))
    write("set/off.png", picture(24, 33, "PNG"))
    path = write("set/list.csv", "image;label\r\na b.jpg;a.png\r\n\r\na b.jpg;off.png\r\ngone.jpg;a.png\r\na b.jpg\r\n")
    assert findings(check(path), "name") == [
        ("bad_row", "line 6"),
        ("mismatched", path + ", line 4"),
        ("missing_file", path + ", line 5"),
    ]


def test_images_in_any_feature_are_decoded_without_the_detection_rules(check):
    images = [picture()] * 20
    images[1:5] = picture(kind="BMP", mode="L"), picture()[:-200], b"", bytes(900)
    records = [example({"image/encoded": image, "image/height": 1, "mask": picture(kind="PNG")}) for image in images]
    records[7] = example({"image/encoded": picture(), "image/height": 1, "mask": picture(kind="PNG")[:-200]})
    result = check(write("a.record", framed(records)))
    assert findings(result, "offset") == [("undecodable_image", offsets(records)[index]) for index in (2, 3, 4, 7)]
