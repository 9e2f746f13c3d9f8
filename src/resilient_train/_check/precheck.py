"""Spares the plainly valid detection records the rules' graph, which costs more than decoding a small image.

This never rejects a record. One that it does not vouch for goes to the rules that training runs, and they decide. So
it may be stricter than they are, and must never be more lenient.
"""

import operator
from typing import Dict, List, NamedTuple, Optional, Tuple

from resilient_train._check.settings import Settings
from resilient_train._detection import keys
from resilient_train._tfrecord import example

_TYPES = {
    **dict.fromkeys(keys.BOX + (keys.WEIGHT,), example.FLOAT),
    **dict.fromkeys((keys.HEIGHT, keys.WIDTH, keys.LABEL), example.INT64),
    **dict.fromkeys((keys.IMAGE, keys.TEXT), example.BYTES),
}
_COUNTED = (keys.IMAGE, keys.HEIGHT, keys.WIDTH, *keys.BOX, keys.LABEL, keys.TEXT, keys.WEIGHT)
_ABSENT = example.Feature(example.NO_TYPE, 0, [])


class PrecheckPass(NamedTuple):
    """A record that is valid if its image decodes, and to this size."""

    #: Height and width, or None if the record declares neither.
    size: Optional[Tuple[int, ...]]
    classes: Tuple[int, ...]


class Precheck:
    def __init__(self, settings: Settings) -> None:
        label_map = settings.label_map
        self._highest = settings.num_classes or (label_map.max_id if label_map else None)
        self._ids = {text.encode(): key for text, key in label_map.ids_by_text().items()} if label_map else {}
        self._known = frozenset(label_map.names_by_id()) if label_map else None

    def __call__(self, record: bytes, features: Dict[bytes, example.Feature]) -> Optional[PrecheckPass]:
        for name in _TYPES.keys() & features.keys():
            kind, _, spans, is_list = features[name]
            if is_list or kind != _TYPES[name] or (kind != example.BYTES and len(spans) > 1):
                return None
        images, heights, widths, count, *lengths = [features.get(name, _ABSENT).length for name in _COUNTED]
        sides = int(keys.HEIGHT in features or keys.WIDTH in features)
        if (images, heights, widths) != (1, sides, sides) or lengths[:3] != [count] * 3 or set(lengths) - {0, count}:
            return None
        ymin, xmin, ymax, xmax = [example.floats(record, features.get(name)) for name in keys.BOX]
        low, high = ymin + xmin, ymax + xmax
        if count and not (all(map(operator.lt, low, high)) and min(low) >= 0 and max(high) <= 1):
            return None
        labels = list(example.integers(record, features.get(keys.LABEL)))
        classes = self._classes(labels, example.strings(record, features.get(keys.TEXT)), count)
        if classes is None:
            return None
        size = (
            tuple(next(example.integers(record, features[name])) for name in (keys.HEIGHT, keys.WIDTH))
            if sides
            else None
        )
        return PrecheckPass(size, tuple(classes))

    def _classes(self, labels: List[int], texts: List[bytes], count: int) -> Optional[List[int]]:
        classes = [self._ids.get(text, 0) for text in texts] if self._known is not None and texts else labels
        if not classes:
            return None if count and self._highest else [0] * count
        fits = min(classes) >= 1 and max(classes) <= (self._highest or max(classes))
        is_known = self._known is None or self._known.issuperset(classes)
        return classes if fits and is_known and labels in ([], classes) else None
