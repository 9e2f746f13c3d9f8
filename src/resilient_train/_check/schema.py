"""Learns what most records of a set look like, and tells how one differs from that.

Only the pipeline knows which features are optional or may vary, so a record that stands out gets a warning. It is a
fault where no pipeline could read both it and the others.
"""

import fnmatch
from typing import Any, Counter, Dict, Iterator, List, NamedTuple, Optional, Sequence

from resilient_train._check import traits
from resilient_train._check.settings import Settings
from resilient_train._check.traits import IMAGE, RAW, Shape, Tally
from resilient_train._detection import keys
from resilient_train._text import counted, printable
from resilient_train._tfrecord import example

#: "The rest" is at least this share of the records, or all but one of at least ``_FEW`` records.
_MOST, _FEW = 0.9, 5
#: Lists are meant to vary more often than anything else is, and a handful of pictures agree by chance.
_MOST_LISTS, _FEW_IMAGES = 0.95, 10
#: A trait with more values than this varies on purpose, unless nearly all records agree.
_FEW_VARIANTS, _NEARLY_ALL = 5, 0.99

_KINDS = {traits.FINITE: "not_finite", traits.SIZE: "odd_image", traits.CHANNELS: "odd_image"}


class Difference(NamedTuple):
    #: The kind of finding.
    kind: str
    message: str
    is_harmless: bool


class Usual(NamedTuple):
    #: The number of records that have the feature.
    present: int
    is_required: bool
    #: The value of each trait on which the records agree.
    values: Dict[str, Any]
    #: The traits that should agree, and on which the records fall into two large groups.
    split: List[str]


class Schema:
    """What most of the records in a tally have in common. ``noun`` is what the messages call them."""

    def __init__(self, tally: Tally, settings: Settings, noun: str = "record") -> None:
        self._noun = noun
        self._tally = tally
        self._settings = settings
        self._is_detection = settings.is_detection or any(key.startswith(keys.OBJECT_PREFIX) for key in tally.features)
        #: The detection API reads these as lists of any length, or has a default for them.
        self._optional = keys.PREFIX if self._is_detection else keys.OBJECT_PREFIX
        self.features = {name: self._usual(name, tally.features[name]) for name in sorted(tally.features)}
        self._required = [name for name, usual in self.features.items() if usual.is_required]

    def has_exceptions(self) -> bool:
        return any(self.features[name].present < self._tally.records for name in self._required) or any(
            self._difference(name, trait, value)
            for name, usual in self.features.items()
            for trait in usual.values
            for value in self._tally.features[name][trait]
        )

    def differences(self, shapes: Sequence[Shape]) -> List[Difference]:
        """A record's first fault, or else its first warning of each kind."""
        found = list(self._absences({shape[0] for shape in shapes}))
        for shape in shapes:
            found += filter(None, (self._difference(shape[0], *trait) for trait in traits.traits_of(shape)))
        faults = [each for each in found if not each.is_harmless]
        return faults[:1] or list({each.kind: each for each in reversed(found)}.values())

    def uneven(self) -> Iterator[str]:
        """A sentence for each way in which the records differ, where too many do for each to be named."""
        for name, usual in self.features.items():
            if usual.present < self._tally.records and not (usual.is_required or self._may_be_absent(name)):
                yield "{} is in {:,} of {:,} records".format(_shown(name), usual.present, self._tally.records)
            for trait in usual.split:
                groups = self._tally.features[name][trait].most_common()
                parts = ("{} in {}".format(_described(trait, value), counted(n, "record")) for value, n in groups)
                yield "{} has {}".format(_shown(name), " and ".join(parts))

    def contrast(self, other: "Schema") -> Iterator[str]:
        """How the features that are in most records differ from those of another set."""
        ours, theirs = self.common_types(), other.common_types()
        for name in sorted({*ours, *theirs}):
            if ours.get(name) != theirs.get(name) and not self._may_vary(name):
                yield "{} is {} here and {}".format(_shown(name), ours.get(name, "absent"), theirs.get(name, "absent"))

    def common_types(self) -> Dict[bytes, str]:
        return {name: _type_of(usual.values) for name, usual in self.features.items() if not self._is_rare(name)}

    def _is_rare(self, name: bytes) -> bool:
        return name not in self.features or 2 * self.features[name].present <= self._tally.records

    def _may_vary(self, name: bytes) -> bool:
        return any(fnmatch.fnmatchcase(_shown(name), pattern) for pattern in self._settings.varying)

    def _may_be_absent(self, name: bytes) -> bool:
        return name.startswith(keys.OBJECT_PREFIX) or self._may_vary(name)

    def _usual(self, name: bytes, counts: Dict[str, Counter[Any]]) -> Usual:
        present, contents = sum(counts[traits.VALUES].values()), counts[traits.CONTENT]
        values, split = {}, []
        if counts[traits.TYPE]:
            kind, count = counts[traits.TYPE].most_common(1)[0]
            if _is_most(count, sum(counts[traits.TYPE].values())):
                values[traits.TYPE] = kind
            else:
                split.append(traits.TYPE)
        # Raw pixels seldom begin as an image file does.
        if contents[IMAGE] > (1 - _MOST) * present if name == keys.IMAGE else _is_most(contents[IMAGE], present):
            values[traits.CONTENT] = IMAGE
        is_fixed = not (name.startswith(self._optional) or self._may_vary(name))
        wanted = [traits.VALUES] * is_fixed
        if not self._may_vary(name):
            wanted.append(traits.FINITE)
            if traits.CONTENT not in values:
                wanted += [traits.BYTES, traits.BYTES_A_PIXEL] * (is_fixed and contents[RAW] > (1 - _MOST) * present)
            elif present >= _FEW_IMAGES and not self._is_detection:  # The API converts and resizes.
                wanted += [traits.CHANNELS, traits.SIZE]
        for trait in (trait for trait in wanted if counts[trait]):
            value = _agreed(trait, counts[trait])
            if trait == traits.BYTES_A_PIXEL and (traits.BYTES in values or not (value and value.is_integer())):
                continue
            if value:
                values[trait] = value
            elif trait == traits.FINITE or (len(counts[trait]) == 2 and trait != traits.SIZE):
                split.append(trait)
        if traits.BYTES_A_PIXEL in values and traits.BYTES in split:
            split.remove(traits.BYTES)
        return Usual(present, not self._may_be_absent(name) and _is_most(present, self._tally.records), values, split)

    def _absences(self, names: Any) -> Iterator[Difference]:
        for name in (name for name in self._required if name not in names):
            rare = [_shown(other) for other in sorted(names) if self._is_rare(other)]
            instead = ", and has {} instead".format(", ".join(rare[:3])) if rare else ""
            others = counted(self.features[name].present, "other record")
            message = "it lacks {}, which is in {}{}".format(_shown(name), others, instead)
            yield self._found("wrong_feature", message, is_certain=not names or name == keys.IMAGE)

    def _difference(self, name: bytes, trait: str, value: Any) -> Optional[Difference]:
        usual = self.features[name].values.get(trait, value) if name in self.features else value
        if value == usual:
            return None
        if trait == traits.CONTENT:
            message = "{} holds no image, as it does in the other records".format(_shown(name))
            if value not in (RAW, example.BYTES):  # Its type is the fault.
                return None
            return self._found("undecodable_image", message, is_certain=name == keys.IMAGE or value == RAW)
        message = "{} has {}, where the other {}s have {}".format(
            _shown(name), _described(trait, value), self._noun, _described(trait, usual)
        )
        return self._found(_KINDS.get(trait, "wrong_feature"), message, is_certain=trait == traits.TYPE)

    def _found(self, kind: str, message: str, is_certain: bool) -> Difference:
        return Difference(kind, message, is_harmless=not (is_certain or self._settings.strict))


def _agreed(trait: str, counts: Counter[Any]) -> Any:
    """The value that the records agree on. Something false if they do not, or if that is no value worth keeping to."""
    (value, count), total = counts.most_common(1)[0], sum(counts.values())
    is_agreed = _is_most(count, total, _MOST_LISTS if trait == traits.VALUES else _MOST)
    is_agreed &= len(counts) <= _FEW_VARIANTS or count >= _NEARLY_ALL * total
    return value if is_agreed and value not in (traits.OTHER, -1) else None


def _is_most(count: int, total: int, share: float = _MOST) -> bool:
    return count >= share * total or (total >= _FEW and count == total - 1)


def _described(trait: str, value: Any) -> str:
    if value == traits.OTHER or trait == traits.TYPE:
        return value + " values"
    if trait == traits.FINITE:
        return "finite values" if value else "NaN or infinity"
    if trait == traits.SIZE:
        return "height {} and width {}".format(*value)
    if trait == traits.BYTES_A_PIXEL:
        return "{:g} bytes for each pixel of its height and width".format(value)
    return "a feature list" if value < 0 else counted(value, trait[:-1])


def _type_of(values: Dict[str, Any]) -> str:
    kind = values.get(traits.CONTENT) or values.get(traits.TYPE, "of no one type")
    return "{}[{}]".format(kind, values[traits.VALUES]) if values.get(traits.VALUES, 1) > 1 else kind


def _shown(name: bytes) -> str:
    return printable(name, 200)
