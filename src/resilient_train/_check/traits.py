"""Counts what the features of a set of records are like, in bounded memory."""

import collections
import math
import re
from typing import Any, Counter, Dict, Iterator, List, Optional, Tuple

from resilient_train._check.image_headers import header_of
from resilient_train._detection import keys
from resilient_train._tfrecord import example
from resilient_train._tfrecord.image_signatures import IMAGE_START

#: What a bytes feature can hold, besides text.
IMAGE, RAW = "image", "raw"
#: The traits of a feature. ``CONTENT`` is one of the two above, or the feature's type.
TYPE, CONTENT, VALUES, BYTES, BYTES_A_PIXEL = "type", "content", "values", "bytes", "bytes a pixel"
SIZE, CHANNELS, FINITE = "size", "channels", "finite"
#: Stands for all the rare values of a trait that has too many to count each.
OTHER = "other"

#: A lone string of this size is taken for a raw array, as is a shorter one that is no text.
_RAW_BYTES = 256
_TEXT = re.compile(rb"(?:[\t-\r -~]+|[\xc2-\xf4][\x80-\xbf]{1,3})*")
_SIDE_KEYS = ((keys.HEIGHT, keys.WIDTH), (b"height", b"width"))
_MAX_FEATURES, _MAX_VARIANTS = 10000, 64

#: A feature's name, content, number of values (-1 for a feature list), and what else its content has: an image's
#: header, a lone string's bytes and bytes a pixel, or whether floats are finite.
Shape = Tuple[bytes, str, int, Any]


def shapes_of(record: bytes, features: Dict[bytes, example.Feature]) -> List[Shape]:
    shapes = []
    for name, (kind, length, spans, is_list) in features.items():
        detail: Any = None
        if kind == example.FLOAT:
            detail = True
            for _, start, end in spans:
                exponents = record[start + 3 : end : 4]
                if 0x7F in exponents or 0xFF in exponents:
                    detail = all(map(math.isfinite, example.floats(record, features[name])))
                    break
        elif kind == example.BYTES and spans:
            _, start, end = spans[0]
            if IMAGE_START.match(record, start, end):
                kind, detail = IMAGE, header_of(record, start)
            elif length == 1 and not is_list:
                detail = (end - start, None)
                if end - start >= _RAW_BYTES or _TEXT.match(record, start, end).end() < end:  # type: ignore[union-attr]
                    kind, detail = RAW, (end - start, _per_pixel(record, features, end - start))
        shapes.append((name, kind, -1 if is_list else length, detail))
    return shapes


def _per_pixel(record: bytes, features: Dict[bytes, example.Feature], size: int) -> Optional[float]:
    for sides in _SIDE_KEYS:
        height, width = (next(example.integers(record, features.get(key)), 0) for key in sides)
        if height > 0 and width > 0:
            return size / (height * width)
    return None


def traits_of(shape: Shape) -> Iterator[Tuple[str, Any]]:
    _, kind, values, detail = shape
    if kind != example.NO_TYPE:
        yield TYPE, example.BYTES if kind in (IMAGE, RAW) else kind
    if values:
        yield CONTENT, kind
    yield VALUES, values
    if kind == example.FLOAT:
        yield FINITE, detail
    elif kind == IMAGE and detail:
        yield from ((CHANNELS, detail.channels), (SIZE, (detail.height, detail.width)))
    elif detail:
        yield BYTES, detail[0]
        if detail[1]:
            yield BYTES_A_PIXEL, detail[1]


class Tally:
    """For each feature and each of its traits, the number of records with each value."""

    def __init__(self) -> None:
        self.records = 0
        self.features: Dict[bytes, Dict[str, Counter[Any]]] = {}
        #: Whether there were more names of features than are counted.
        self.is_partial = False

    def add(self, records: int, shapes: Counter[Shape]) -> None:
        self.records += records
        for shape, count in shapes.items():
            if shape[0] not in self.features:
                if len(self.features) >= _MAX_FEATURES:
                    self.is_partial = True
                    continue
                self.features[shape[0]] = collections.defaultdict(collections.Counter)
            traits = self.features[shape[0]]
            for trait, value in traits_of(shape):
                counts = traits[trait]
                counts[value] += count
                if len(counts) > _MAX_VARIANTS:
                    for rare, _ in counts.most_common()[_MAX_VARIANTS // 2 :]:
                        lumped = counts.pop(rare)
                        counts[OTHER] += lumped
