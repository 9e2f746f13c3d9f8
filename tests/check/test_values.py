"""Values that stand out, class labels and masks."""

import io
import random
import struct
import zlib

import pytest
from PIL import Image

from resilient_train._check import traits
from resilient_train._check.image_headers import header_of, is_plainly_valid_png
from resilient_train._tf import tf
from tests.check.support import findings, in_process, write
from tests.damage import framed
from tests.detection.examples import XMAX, XMIN, YMAX, YMIN, example, picture

MASK, LABEL = "image/segmentation/class/encoded", "image/class/label"


def records(usual, count=40, **odd):
    """The keywords are as ``r7``: what that record has instead."""
    rows = [{"filename": "r{}".format(at), **usual(at), **odd.get("r{}".format(at), {})} for at in range(count)]
    return write("a.record", framed([example(row) for row in rows]))


def mask(value, size=(32, 24), mode="L"):
    image, buffer = Image.new(mode, size), io.BytesIO()
    image.putpixel((3, 3), value)
    image.save(buffer, "PNG")
    return buffer.getvalue()


def test_the_record_that_stands_out_gets_a_warning(check):
    path = records(
        lambda at: {"photo": picture(kind="PNG"), "x": [3e38, -3e38], "raw": bytes([at * 6]) * 12, "id": str(at**2)},
        r3={"photo": picture(kind="PNG", mode="RGBA")},
        r4={"photo": picture(25, kind="JPEG")},
        r5={"x": [0.0, float("nan")]},
        r6={"raw": bytes(24)},
    )
    result = check(path)
    assert result["faults"] == 0
    assert findings(result, "name", "message") == [
        ("not_finite", "r5", "x has NaN or infinity, where the other records have finite values"),
        ("odd_image", "r3", "photo has 4 channels, where the other records have 3 channels"),
        ("odd_image", "r4", "photo has height 25 and width 32, where the other records have height 24 and width 32"),
        ("wrong_feature", "r6", "raw has 24 bytes, where the other records have 12 bytes"),
    ]


@pytest.mark.no_tensorflow
def test_raw_pixels_of_any_size_go_by_their_height_and_width(check):
    path = records(lambda at: {"height": 9 + at, "width": 10, "raw": bytes(30 * (9 + at))}, r8={"raw": bytes(170)})
    assert findings(check(path), "name") == [("wrong_feature", "r8")]


@pytest.mark.no_tensorflow
def test_what_many_records_have_is_said_once(check):
    path = records(lambda at: {"x": [1.0, float("nan")][at % 3 == 0], "raw": bytes(12 if at < 25 else 48)})
    assert findings(check(path), "message") == [
        ("uneven_feature", "raw has 12 bytes in 25 records and 48 bytes in 15 records"),
        ("uneven_feature", "x has finite values in 26 records and NaN or infinity in 14 records"),
    ]


@pytest.mark.no_tensorflow
def test_the_tally_stays_small_and_finds_a_usual_value_that_comes_late():
    tally = traits.Tally()
    for size in range(5000):
        tally.add(1, {(b"raw", traits.RAW, 1, (size, None)): 1})
    tally.add(9000, {(b"raw", traits.RAW, 1, (7, None)): 9000})
    sizes = tally.features[b"raw"][traits.BYTES]
    assert len(sizes) < 100 and sum(sizes.values()) == 14000 and sizes.most_common(1)[0][0] == 7


def test_labels_and_masks_are_checked_and_counted(check):
    path = records(
        lambda at: {"image/encoded": picture(), LABEL: at % 2, MASK: mask(1)},
        r1={LABEL: 3},
        r2={LABEL: -1},
        r3={MASK: mask(3)},
        r4={MASK: mask(255)},
        r5={MASK: mask(1, (16, 12))},
        r6={MASK: mask((128, 0, 0), mode="RGB")},
    )
    result = check(path, "--num-classes=3")
    assert findings(result, "name") == [
        ("label_out_of_range", "r1"),
        ("label_out_of_range", "r2"),
        ("mask_out_of_range", "r3"),
        ("mask_out_of_range", "r6"),
        ("mismatched", "r5"),
    ]
    counts = {each["feature"]: [row["count"] for row in each["classes"]] for each in result["checked"][0]["labels"]}
    assert counts == {LABEL: [18, 17, 0], MASK: [35, 34, 0, 1]}
    faults = {
        name for _, name in findings(check(path, "--num-classes=3", "--ignore-label=-1", "--ignore-label=3"), "name")
    }
    assert faults == {"r4", "r5", "r6"}


def test_other_keys_are_checked_once_they_are_named(check):
    path = records(lambda at: {"photo": picture(), "y": 1, "seg": mask(1)}, r1={"y": 2}, r2={"seg": mask(2)})
    [(kind, message)] = findings(check(path, "--num-classes=2"), "message")
    assert kind == "not_checked" and "--label-key" in message and "seg, y" in message
    result = check(path, "--num-classes=2", "--label-key=y", "--mask-key=seg", "--label-key=typo")
    assert findings(result, "name") == [
        ("label_out_of_range", "r1"),
        ("mask_out_of_range", "r2"),
        ("not_checked", None),
    ]


def test_imagenet_has_boxes_and_a_class_for_the_image(check):
    box = {XMIN: 0.25, YMIN: 0.25, XMAX: 0.5, YMAX: 0.5}
    path = records(lambda at: {"image/encoded": picture(), LABEL: 0, **box}, r1={LABEL: 2})
    assert findings(check(path, "--num-classes=2"), "name") == [("label_out_of_range", "r1")]


def test_mask_files_are_checked_too(check):
    for name, value in (("good", 1), ("bad", 9)):
        write("images/{}.jpg".format(name), picture())
        write("labels/{}.png".format(name), mask(value))
    [(kind, path)] = findings(check(".", "--num-classes=2"), "path")
    assert kind == "mask_out_of_range" and path.endswith("bad.png")


def altered_png(rng):
    """Its checksums are right, so that only a reader that looks further can tell."""
    data = picture(rng.randint(1, 30), 9, "PNG", rng.choice(["1", "L", "P", "LA", "RGB", "RGBA", "I;16"]))
    chunks, at = [], 8
    while at < len(data):
        end = at + 8 + struct.unpack_from(">I", data, at)[0]
        chunks.append(bytearray(data[at + 4 : end]))
        at = end + 4
    rows, choice = bytearray(zlib.decompress(chunks[-2][4:])), rng.randrange(6)
    if choice == 0:
        rows[rng.choice([0, rng.randrange(len(rows))])] = rng.randrange(8)
    rows = rng.choice([rows[:-1], rows + b"\0"]) if choice == 1 else rows
    chunks[-2][4:] = zlib.compress(rows)
    chunk = rng.choice(chunks)
    if choice == 2:
        chunk[rng.randrange(min(len(chunk), 17))] ^= 1 << rng.randrange(8)
    elif choice == 3:
        chunks.insert(rng.randrange(len(chunks)), rng.choice([chunk, b"tRNS\0", b"IDAT", b"PLTE\0\0\0", b"gAMA"]))
    elif choice == 4:
        chunks.remove(chunk)
    return data[:8] + b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)


def test_a_png_that_is_not_decoded_is_one_that_tensorflow_decodes():
    rng = random.Random(0)
    passed = list(filter(is_plainly_valid_png, (altered_png(rng) for _ in range(1000))))
    with tf.Graph().as_default(), tf.Session() as session:
        data = tf.placeholder(tf.string, [])
        shape = tf.shape(tf.image.decode_png(data, channels=3) + 1)
        assert [tuple(session.run(shape, {data: png})[:2]) for png in passed] == [header_of(png)[:2] for png in passed]
    assert 200 < len(passed) < 600


@pytest.mark.thorough
def test_no_gpu_is_visible_when_tensorflow_is_imported():
    watch = (
        "os.environ['CUDA_VISIBLE_DEVICES'] = '0'\n"
        "class Watch:\n"
        "    def find_spec(self, name, *rest):\n"
        "        name == 'tensorflow' and print('GPUs', os.environ['CUDA_VISIBLE_DEVICES'])\n"
        "sys.meta_path.insert(0, Watch())"
    )
    assert in_process("check", write("a.jpg", picture()), before=watch).stdout.startswith("GPUs -1")
