"""Learns what most records of a set look like, and tells how one differs from that."""

import collections
import fnmatch
from typing import Counter, Dict, Iterable, Iterator, List, NamedTuple, Optional, Tuple, TypeVar

from resilient_train._check.settings import Settings
from resilient_train._detection import keys
from resilient_train._text import counted, printable
from resilient_train._tfrecord import example
from resilient_train._tfrecord.image_signatures import IMAGE_START

K = TypeVar("K")

#: The type of a bytes feature that holds encoded images.
IMAGE = "image"

#: "The rest" is at least this share of the records, or all but one of at least ``_FEW`` records.
_MOST, _FEW = 0.9, 5
#: A feature with more lengths than this varies on purpose, unless nearly all records agree.
_FEW_LENGTHS, _NEARLY_ALL = 5, 0.99
#: A lone string of this size is taken for a raw array, whose size in bytes is its length.
_RAW_BYTES = 256
_MAX_SHAPES = 40000
#: The detection API reads these as lists of any length, or has a default for them.
_OPTIONAL_IN_DETECTION = (keys.PREFIX,)
_PER_OBJECT = (keys.OBJECT_PREFIX,)


#: A feature's name, type, number of values, and size if it is a raw array. A feature list has -1 values.
Shape = Tuple[bytes, str, int, int]


def shapes_of(record: bytes, features: Dict[bytes, example.Feature]) -> List[Shape]:
    shapes = []
    for name, (kind, length, spans, is_list) in features.items():
        size = 0
        if kind == example.BYTES and spans:
            _, start, end = spans[0]
            if IMAGE_START.match(record, start, end):
                kind = IMAGE
            elif length == 1 and end - start >= _RAW_BYTES and not is_list:
                size = end - start
        shapes.append((name, kind, -1 if is_list else length, size))
    return shapes


class Usual(NamedTuple):
    type: str
    #: The number of records that have the feature.
    present: int
    is_required: bool
    #: The number of values and the raw size, if they are fixed.
    length: Optional[Tuple[int, int]]


class Tally:
    """Counts the shapes in a set of records."""

    def __init__(self) -> None:
        self.records = 0
        self.shapes: Counter[Shape] = collections.Counter()

    def add(self, other: "Tally") -> None:
        self.records += other.records
        self.shapes.update(other.shapes)
        if len(self.shapes) > _MAX_SHAPES:  # Lengths or names that are all different. The rare ones lose their length.
            ranked = self.shapes.most_common()
            self.shapes = collections.Counter(dict(ranked[: _MAX_SHAPES // 4]))
            names = {shape[0] for shape in self.shapes}
            for (name, kind, _, _), count in ranked[_MAX_SHAPES // 4 :]:
                if name in names:
                    self.shapes[name, kind, -2, 0] += count


class Schema:
    """What most of the records in a tally have in common."""

    def __init__(self, tally: Tally, settings: Settings) -> None:
        self._tally = tally
        self._varying = settings.varying
        by_name: Dict[bytes, Counter[Shape]] = collections.defaultdict(collections.Counter)
        for shape, count in sorted(tally.shapes.items()):
            by_name[shape[0]][shape] = count
        is_detection = settings.is_detection or any(name.startswith(_PER_OBJECT) for name in by_name)
        self._optional = _OPTIONAL_IN_DETECTION if is_detection else _PER_OBJECT
        self.features = {name: self._usual(name, shapes) for name, shapes in by_name.items()}
        self._required = [name for name, usual in self.features.items() if usual.is_required]

    def has_exceptions(self) -> bool:
        return any(self._difference(shape) for shape in self._tally.shapes) or any(
            self.features[name].present < self._tally.records for name in self._required
        )

    def difference(self, shapes: List[Shape]) -> Optional[Tuple[str, str]]:
        """The kind of finding and the message, for a record that is not like the rest."""
        names = {shape[0] for shape in shapes}
        for name in self._required:
            if name not in names:
                rare = [_shown(other) for other in sorted(names) if self._is_rare(other)]
                instead = ", and has {} instead".format(", ".join(rare[:3])) if rare else ""
                others = counted(self.features[name].present, "other record")
                return "wrong_feature", "it lacks {}, which is in {}{}".format(_shown(name), others, instead)
        return next(filter(None, map(self._difference, shapes)), None)

    def uneven(self) -> Iterator[str]:
        """A sentence for each feature that some records lack, where that is no fault of those records."""
        for name, usual in self.features.items():
            expected = name.startswith(_PER_OBJECT) or self._may_vary(name)
            if usual.present < self._tally.records and not (usual.is_required or expected):
                yield "{} is in {:,} of {:,} records".format(_shown(name), usual.present, self._tally.records)

    def contrast(self, other: "Schema") -> Iterator[str]:
        """How the features that are in most records differ from those of another set."""
        ours, theirs = self.common_types(), other.common_types()
        for name in sorted({*ours, *theirs}):
            if ours.get(name) != theirs.get(name) and not self._may_vary(name):
                yield "{} is {} here and {}".format(_shown(name), ours.get(name, "absent"), theirs.get(name, "absent"))

    def common_types(self) -> Dict[bytes, str]:
        return {name: _described(usual) for name, usual in self.features.items() if not self._is_rare(name)}

    def _is_rare(self, name: bytes) -> bool:
        return name not in self.features or 2 * self.features[name].present <= self._tally.records

    def _may_vary(self, name: bytes) -> bool:
        return any(fnmatch.fnmatchcase(_shown(name), pattern) for pattern in self._varying)

    def _usual(self, name: bytes, shapes: Counter[Shape]) -> Usual:
        present = sum(shapes.values())
        types = _sums((kind, count) for (_, kind, _, _), count in shapes.items() if kind != example.NO_TYPE)
        kind = types.most_common(1)[0][0] if types else example.NO_TYPE
        if (
            name == keys.IMAGE and types[IMAGE] > (1 - _MOST) * present
        ):  # Raw pixels seldom begin as an image file does.
            kind = IMAGE
        elif kind == IMAGE and not _is_most(types[IMAGE], types[IMAGE] + types[example.BYTES]):
            kind = example.BYTES
        if name.startswith(self._optional) or self._may_vary(name):
            return Usual(kind, present, False, None)
        length = _fixed(_sums(((shape[2], shape[3]), count) for shape, count in shapes.items()), present)
        if length is None or not length[1]:  # Strings of different sizes still have a fixed number.
            length = _fixed(_sums(((shape[2], 0), count) for shape, count in shapes.items()), present)
        return Usual(kind, present, _is_most(present, self._tally.records), length)

    def _difference(self, shape: Shape) -> Optional[Tuple[str, str]]:
        name, kind, values, size = shape
        usual = self.features.get(name)
        if usual is None:
            return None
        if usual.type == IMAGE and kind == example.BYTES and values:
            return "undecodable_image", "{} holds no image, as it does in the other records".format(_shown(name))
        if len({example.BYTES if each == IMAGE else each for each in (kind, usual.type)} - {example.NO_TYPE}) > 1:
            found, wanted = kind + " values", usual.type + " values"
        elif usual.length and values != usual.length[0]:
            found, wanted = counted(values, "value") if values >= 0 else "a feature list", str(usual.length[0])
        elif usual.length and usual.length[1] not in (0, size):
            found = counted(size, "byte") if size else "under {} bytes".format(_RAW_BYTES)
            wanted = "{:,}".format(usual.length[1])
        else:
            return None
        return "wrong_feature", "{} has {}, where the other records have {}".format(_shown(name), found, wanted)


def _described(usual: Usual) -> str:
    return "{}[{}]".format(usual.type, usual.length[0]) if usual.length and usual.length[0] > 1 else usual.type


def _fixed(lengths: Counter[Tuple[int, int]], present: int) -> Optional[Tuple[int, int]]:
    length, count = lengths.most_common(1)[0]
    is_fixed = _is_most(count, present) and (len(lengths) <= _FEW_LENGTHS or count >= _NEARLY_ALL * present)
    return length if is_fixed and length[0] > 0 else None


def _is_most(count: int, total: int) -> bool:
    return count >= _MOST * total or (total >= _FEW and count == total - 1)


def _sums(pairs: Iterable[Tuple[K, int]]) -> Counter[K]:
    sums: Counter[K] = collections.Counter()
    for key, count in pairs:
        sums[key] += count
    return sums


def _shown(name: bytes) -> str:
    return printable(name, 200)
