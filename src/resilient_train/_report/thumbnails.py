"""Finds the picture, and its boxes, in a copy from the quarantine."""

import io
import itertools
import math
import re
from typing import Dict, List, NamedTuple, Optional, Tuple

from resilient_train._detection import keys
from resilient_train._files import join
from resilient_train._ledger import Event
from resilient_train._ledger.events import DIRECTORY
from resilient_train._tfrecord import example
from resilient_train._tfrecord.image_signatures import MEDIA_TYPES
from resilient_train._user_files import file_system

#: The ledger is a text file, so a name in it is not trusted to stay inside the quarantine.
_COPY_NAME = re.compile(r"quarantine/\w+\.\w+")
_SIDE_PIXELS = 400
_MAX_COPY_BYTES = 64 << 20
_MAX_UNSCALED_BYTES = 4 << 20
_MAX_BOXES = 200


class Box(NamedTuple):
    #: From 0 to 1, or a little beyond, with the smaller of each two first.
    left: float
    top: float
    right: float
    bottom: float
    label: str
    is_valid: bool


class Thumbnail(NamedTuple):
    media_type: str
    data: bytes
    boxes: List[Box]


def thumbnails_of(model_dir: str, event: Event) -> List[Thumbnail]:
    """One for each of the event's copies that a browser can show, such as an image and its mask."""
    names = event.details.get("quarantine")
    found = []
    for name in names[:2] if isinstance(names, list) else ():
        if isinstance(name, str) and _COPY_NAME.fullmatch(name):
            found.append(_thumbnail(_read(join(model_dir, DIRECTORY, *name.split("/")))))
    return [thumbnail for thumbnail in found if thumbnail]


def _read(path: str) -> bytes:
    fs = file_system(path)
    try:
        return fs.read(path) if fs.stat(path).size <= _MAX_COPY_BYTES else b""
    except OSError:
        return b""


def _media_type(data: bytes) -> Optional[str]:
    return next((name for start, name in MEDIA_TYPES.items() if data.startswith(start)), None)


def _thumbnail(data: bytes) -> Optional[Thumbnail]:
    boxes: List[Box] = []
    if not _media_type(data):
        try:
            features = example.parse(data)
        except example.MalformedError:
            return None
        names = sorted(features, key=lambda name: name != keys.IMAGE)
        images = (value for name in names for value in example.strings(data, features[name]) if _media_type(value))
        data, boxes = next(images, b""), _boxes(data, features)
    data = data and _scaled_down(data)
    media_type = _media_type(data)
    return Thumbnail(media_type, data, boxes) if media_type and len(data) <= _MAX_UNSCALED_BYTES else None


def _scaled_down(data: bytes) -> bytes:
    """With Pillow, where that is installed and can read the image. Otherwise the browser gets the original."""
    try:
        from PIL import Image

        image = Image.open(io.BytesIO(data))
        if max(image.size) <= _SIDE_PIXELS:
            return data
        image.thumbnail((_SIDE_PIXELS, _SIDE_PIXELS))
        buffer = io.BytesIO()
        image.convert("RGB").save(buffer, "JPEG", quality=80)
        return buffer.getvalue()
    except Exception:  # These are the images that failed, and Pillow has an exception for each way to.
        return data


def _boxes(record: bytes, features: Dict[bytes, example.Feature]) -> List[Box]:
    columns = [example.floats(record, features.get(name)) for name in (keys.XMIN, keys.YMIN, keys.XMAX, keys.YMAX)]
    texts = [text.decode("utf-8", "replace") for text in example.strings(record, features.get(keys.TEXT))]
    labels = texts or map(str, example.integers(record, features.get(keys.LABEL)))
    width, height = (next(example.integers(record, features.get(key)), 0) for key in (keys.WIDTH, keys.HEIGHT))
    rows = itertools.islice(zip(zip(*columns), itertools.chain(labels, itertools.repeat(""))), _MAX_BOXES)
    return [_box(sides, label, (width, height) * 2) for sides, label in rows if all(map(math.isfinite, sides))]


def _box(sides: Tuple[float, ...], label: str, scale: Tuple[int, ...]) -> Box:
    """A box in pixels is drawn where it was meant to be, and one far outside is drawn just outside."""
    is_valid = all(-0.01 <= side <= 1.01 for side in sides) and sides[0] <= sides[2] and sides[1] <= sides[3]
    if max(sides) > 2 and min(scale) > 0:
        sides = tuple(side / size if side > 1 else side for side, size in zip(sides, scale))
    x0, y0, x1, y1 = (min(max(side, -0.04), 1.04) for side in sides)
    return Box(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1), label, is_valid)
