"""Checks the records of one batch, each on its own."""

import collections
import functools
import threading
from typing import TYPE_CHECKING, Counter, Dict, Iterator, List, NamedTuple, Optional, Tuple

from resilient_train._check import labels, traits
from resilient_train._check.findings import Finding
from resilient_train._check.precheck import Precheck, PrecheckPass
from resilient_train._check.settings import Settings
from resilient_train._detection import keys
from resilient_train._diagnosis.kinds import KINDS
from resilient_train._text import printable
from resilient_train._tfrecord import Batch, example, sniff
from resilient_train._tfrecord.example import example_name

if TYPE_CHECKING:
    from resilient_train._check.image_validator import ImageValidator

_BOX_KEYS = frozenset(keys.BOX)

Features = Dict[bytes, example.Feature]


class Outcome(NamedTuple):
    findings: List[Finding]
    #: How many of the records are examples.
    examples: int
    shapes: Counter[traits.Shape]
    #: In the records that passed.
    classes: labels.ClassCounts
    images: int


class _Work(NamedTuple):
    """What is to be checked in one record."""

    record: bytes
    features: Features
    #: By the name of their feature.
    images: Dict[bytes, List[bytes]]
    has_box_rules: bool
    #: Whether its classes are those of its boxes. ImageNet's records have boxes, and one class for the image.
    has_box_classes: bool
    passed: Optional[PrecheckPass]


class _Seen:
    """What the checks of one record have met."""

    def __init__(self) -> None:
        self.images = 0
        self.sizes: Dict[bytes, Tuple[int, int]] = {}
        self.classes: List[Tuple[str, str, int]] = []


class RecordValidator:
    """TensorFlow is imported at the first image, so records without one are checked without it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._precheck = Precheck(settings)
        self._precheck_without_classes = Precheck(settings._replace(num_classes=None))
        self._label_keys = settings.label_keys or (keys.CLASS_LABEL,)
        self._mask_keys = settings.mask_keys or (keys.CLASS_MASK,)
        self._class_keys = frozenset(self._label_keys + self._mask_keys)
        self._image_validator: "Optional[ImageValidator]" = None
        self._lock = threading.Lock()

    def __call__(self, path: str, batch: Batch) -> Outcome:
        """Parses all records before it decodes any: in turns, each would push the other out of the CPU's caches."""
        findings: List[Finding] = []
        all_shapes: List[traits.Shape] = []
        waiting = []
        for offset, record in zip(*batch):
            try:
                features = example.parse(record)
            except example.MalformedError as error:
                findings.append(Finding("not_example", path, str(error), offset, example_name(record)))
                continue
            shapes = traits.shapes_of(record, features)
            all_shapes += shapes
            waiting.append((offset, self._work(record, features, shapes)))
        classes: List[Tuple[str, str, int]] = []
        images = 0
        encoded = [data for _, work in waiting for values in work.images.values() for data in values]
        is_decoded = bool(encoded) and self.image_validator().decodes_all(encoded)
        for offset, work in waiting:
            seen = _Seen()
            for kind, message in self._problems(work, seen, is_decoded):
                findings.append(Finding(kind, path, message, offset, example_name(work.record)))
                if KINDS[kind].is_fault:
                    break
            else:
                classes += seen.classes
            images += seen.images
        return Outcome(findings, len(waiting), collections.Counter(all_shapes), collections.Counter(classes), images)

    def image_validator(self) -> "ImageValidator":
        with self._lock:
            if self._image_validator is None:
                from resilient_train._check.image_validator import ImageValidator

                self._image_validator = ImageValidator(self._settings)
            return self._image_validator

    def _work(self, record: bytes, features: Features, shapes: List[traits.Shape]) -> _Work:
        names = [name for name, kind, _, _ in shapes if kind == traits.IMAGE]
        has_box_rules = self._settings.is_detection or any(
            not features[key].is_list for key in _BOX_KEYS.intersection(features)
        )
        if self._settings.num_classes and self._class_keys.isdisjoint(features):  # It may be one with no box.
            has_box_rules |= keys.IMAGE in names or keys.LABEL in features
        if keys.IMAGE in features and keys.IMAGE not in names:
            if has_box_rules or any(map(_is_some_file, example.strings(record, features[keys.IMAGE]))):
                names.append(keys.IMAGE)
        images = {name: example.strings(record, features[name]) for name in names}
        if not has_box_rules:
            return _Work(record, features, images, False, False, None)
        has_box_classes = (
            self._settings.is_detection
            or keys.LABEL in features
            or keys.TEXT in features
            or self._class_keys.isdisjoint(features)
        )
        passed = (self._precheck if has_box_classes else self._precheck_without_classes)(record, features)
        return _Work(record, features, images, True, has_box_classes, passed)

    def _problems(self, work: _Work, seen: _Seen, is_decoded: bool) -> Iterator[Tuple[str, str]]:
        """The kind and the message of each. It is not run past a fault."""
        settings = self._settings
        min_size = settings.min_size or 1
        if work.has_box_rules:
            data = b"".join(work.images.get(keys.IMAGE, [])[:1])
            found = self.image_validator().record(
                work.record, data, work.passed, min_size, work.has_box_classes, is_decoded
            )
            seen.images += 1
            yield from found.findings
            seen.sizes[keys.IMAGE] = found.size
            seen.classes += [(labels.BOXES, "", label) for label in found.classes if work.has_box_classes]
        # With boxes, the number of classes is theirs. It holds for other features only if they are named.
        has_classes = bool(settings.num_classes) and (
            not work.has_box_classes or bool(settings.label_keys or settings.mask_keys)
        )
        for name, values in work.images.items():
            shown, is_mask = _shown(name), has_classes and name in self._mask_keys
            for data in () if work.has_box_rules and name == keys.IMAGE else values:
                validator = self.image_validator()
                found = (validator.mask if is_mask else validator.image)(data, min_size, is_decoded)
                seen.images += 1
                yield from ((kind, "{}: {}".format(shown, message)) for kind, message in found.findings)
                seen.sizes.setdefault(name, found.size)
                seen.classes += [(labels.MASKS, shown, label) for label in found.classes]
        if len(seen.sizes) > 1:
            yield from self._mismatches(seen.sizes)
        if has_classes:
            yield from self._wrong_labels(work, seen)

    def _mismatches(self, sizes: Dict[bytes, Tuple[int, int]]) -> Iterator[Tuple[str, str]]:
        images = [keys.IMAGE] if keys.IMAGE in sizes else [name for name in sizes if name not in self._mask_keys]
        for mask in self._mask_keys:
            if images and mask in sizes and sizes[mask] not in map(sizes.get, images):
                message = "{} has height {} and width {}, but {} has {} and {}"
                yield (
                    "mismatched",
                    message.format(printable(mask), *sizes[mask], printable(images[0]), *sizes[images[0]]),
                )

    def _wrong_labels(self, work: _Work, seen: _Seen) -> Iterator[Tuple[str, str]]:
        """Of the features that hold classes as numbers."""
        for name in sorted(self._class_keys.intersection(work.features)):
            values = list(example.integers(work.record, work.features[name]))
            if name in self._mask_keys:
                kind, unit, values = "mask_out_of_range", labels.MASKS, list(set(values))
                fault = labels.mask_fault(values, 1, self._settings)
            else:
                kind, unit, fault = "label_out_of_range", labels.LABELS, labels.label_fault(values, self._settings)
            shown = _shown(name)
            if fault:
                yield kind, "{} {}".format(shown, fault)
            seen.classes += [(unit, shown, label) for label in values]


@functools.lru_cache(maxsize=256)
def _shown(name: bytes) -> str:
    return printable(name, 200)


def _is_some_file(data: bytes) -> bool:
    """Such as a WebP, an error page or nothing at all. Other bytes may be raw pixels, which the schema goes by."""
    kind = sniff.recognise(data[: sniff.HEAD_BYTES])
    return kind is not None and not kind.is_plain_text


class _NeedsTensorFlow(Exception):
    pass


class _PlainValidator(RecordValidator):
    def image_validator(self) -> "ImageValidator":
        raise _NeedsTensorFlow


def validate_without_tensorflow(settings: Settings, path: str, batch: Batch) -> Optional[Outcome]:
    """For a worker process. None if the batch holds an image."""
    try:
        return _PlainValidator(settings)(path, batch)
    except _NeedsTensorFlow:
        return None
