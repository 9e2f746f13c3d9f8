"""Builds images and detection records, valid and faulty. Nothing here uses TensorFlow or the code under test."""

import io
import random
import struct
import zlib

from PIL import Image

from tests.damage import random_bytes

LABEL_MAP = "item {\n  id: 1\n  name: 'cat'\n}\nitem {\n  id: 2\n  name: 'dog'\n  display_name: 'Dog'\n}\n"
XMIN, XMAX, YMIN, YMAX = ("image/object/bbox/" + name for name in ("xmin", "xmax", "ymin", "ymax"))
LABEL, TEXT, IMAGE = "image/object/class/label", "image/object/class/text", "image/encoded"


def picture(height=24, width=32, kind="JPEG", mode="RGB", seed=0, **options):
    image = Image.frombytes("RGB", (width, height), random_bytes(random.Random(seed), 3 * height * width))
    buffer = io.BytesIO()
    # Old releases of Pillow reach 16 bits only by way of grey.
    image.convert("L" if mode == "I;16" else mode).convert(mode).save(buffer, kind, **options)
    return buffer.getvalue()


def turned(orientation=6, order=">", **options):
    """A JPEG whose EXIF data has an orientation, behind another entry."""
    entries = struct.pack(order + "HHIHH" * 2, 0x100, 3, 1, 5, 0, 0x112, 3, 1, orientation, 0)
    tiff = (b"MM" if order == ">" else b"II") + struct.pack(order + "HI4xH", 42, 12, 2) + entries + bytes(4)
    return picture(exif=b"Exif\0\0" + tiff, **options)


def bomb(side=60000):
    """A small PNG whose header declares a huge one."""
    data = picture(kind="PNG")
    chunk = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]


def _varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, data):
    return bytes([number << 3 | 2]) + _varint(len(data)) + data


def _feature(values):
    values = values if isinstance(values, list) else [values]
    if not values:
        return b""
    if isinstance(values[0], float):
        return _field(2, _field(1, struct.pack("<{}f".format(len(values)), *values)))
    if isinstance(values[0], int):
        return _field(3, _field(1, b"".join(map(_varint, values))))
    return _field(1, b"".join(_field(1, value.encode() if isinstance(value, str) else value) for value in values))


def _map(entries):
    return b"".join(_field(1, _field(1, key.encode()) + _field(2, value)) for key, value in entries)


def example(features, lists=None):
    """A serialized Example or, with ``lists``, a SequenceExample. A feature of None is left out."""
    data = _field(1, _map((key, _feature(value)) for key, value in features.items() if value is not None))
    if lists is not None:
        data += _field(2, _map((key, b"".join(_field(1, _feature(v)) for v in steps)) for key, steps in lists.items()))
    return data


def detection(changes=(), name="photo.jpg"):
    features = {IMAGE: picture(), "image/filename": name, "image/height": 24, "image/width": 32}
    features.update({XMIN: [0.125, 0.5], XMAX: [0.5, 0.75], YMIN: [0.25, 0.0], YMAX: [0.75, 1.0]})
    features.update({LABEL: [1, 2], TEXT: ["cat", "dog"]})
    return example({**features, **dict(changes)})


NO_BOXES = dict.fromkeys((XMIN, XMAX, YMIN, YMAX, LABEL, TEXT))

#: Changes that spoil a record, each with the kind that ``check`` gives it and a part of the message.
FAULTS = [
    ({XMAX: [16.0, 24.0]}, "box_in_pixels", "box 0 is [0.25, 0.125, 0.75, 16]"),
    ({XMAX: [0.5, 1.25]}, "box_outside", "box 1 is [0, 0.5, 1, 1.25]"),
    ({YMIN: [-0.5, 0.0]}, "box_outside", "outside [0, 1]"),
    ({XMIN: [0.625, 0.5]}, "box_inverted", "a minimum is above its maximum"),
    ({YMAX: [0.75, float("nan")]}, "box_not_finite", "NaN or infinite"),
    ({XMIN: [0.125]}, "unequal_lists", "have lengths [2, 1, 2, 2]"),
    ({LABEL: [1, 2, 1]}, "unequal_lists", "class/label has length 3, but the number of boxes is 2"),
    ({TEXT: ["cat"]}, "unequal_lists", "class/text has length 1"),
    ({**NO_BOXES, LABEL: [1]}, "unequal_lists", "has length 1, but the number of boxes is 0"),
    ({LABEL: None, TEXT: None}, "unequal_lists", "is empty, but the number of boxes is 2"),
    ({LABEL: [1, 0], TEXT: None}, "class_out_of_range", "box 1 has class 0, but classes go from 1 to 2"),
    ({LABEL: [3, 1], TEXT: None}, "class_out_of_range", "box 0 has class 3"),
    ({TEXT: ["cat", "Cat"]}, "class_not_in_label_map", "box 1 has the class text <Cat>"),
    ({TEXT: [b"caf\xe9", b"dog"]}, "class_not_in_label_map", "<caf%E9>"),
    ({"image/height": 32, "image/width": 24}, "wrong_declared_size", "as [32, 24], but the image is [24, 32]"),
    ({IMAGE: picture(25, kind="PNG")}, "wrong_declared_size", "the image is [25, 32]"),
    ({IMAGE: picture(kind="GIF")}, "unsuitable_image", "the image is a GIF"),
    ({IMAGE: picture(kind="BMP", mode="L")}, "unsuitable_image", "a BMP of other than 24 bits"),
    ({IMAGE: picture(kind="TIFF")}, "undecodable_image", "it is a TIFF image"),
    ({IMAGE: b""}, "undecodable_image", "it is empty"),
    ({IMAGE: bomb()}, "too_many_pixels", "height 60000 and width 60000"),
    ({IMAGE: None}, "wrong_feature", "image/encoded"),
    ({XMIN: [1, 2]}, "wrong_feature", "image/object/bbox/xmin"),
]
