"""Checks the records of one batch, each on its own."""

import collections
import functools
import threading
from typing import TYPE_CHECKING, Callable, Counter, Dict, Iterator, List, NamedTuple, Optional, Tuple

from resilient_train._check import schema
from resilient_train._check.findings import Finding
from resilient_train._check.precheck import Precheck
from resilient_train._check.settings import Settings
from resilient_train._detection import keys
from resilient_train._text import printable
from resilient_train._tfrecord import Batch, example, sniff
from resilient_train._tfrecord.example import example_name

if TYPE_CHECKING:
    from resilient_train._check.image_validator import ImageResult, ImageValidator

_BOX_KEYS = frozenset(keys.BOX)


class Outcome(NamedTuple):
    findings: List[Finding]
    tally: schema.Tally
    #: The number of boxes of each class, in the records that passed.
    classes: Counter[int]
    images: int


class RecordValidator:
    """TensorFlow is imported at the first image, so records without one are checked without it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._precheck = Precheck(settings)
        self._image_validator: "Optional[ImageValidator]" = None
        self._lock = threading.Lock()

    def __call__(self, path: str, batch: Batch) -> Outcome:
        """Parses all records before it decodes any: in turns, each would push the other out of the CPU's caches."""
        findings: List[Finding] = []
        tally = schema.Tally()
        waiting = []
        for offset, record in zip(*batch):
            try:
                features = example.parse(record)
            except example.MalformedError as error:
                findings.append(Finding("not_example", path, str(error), offset, example_name(record)))
                continue
            shapes = schema.shapes_of(record, features)
            tally.records += 1
            tally.shapes.update(shapes)
            waiting.append((offset, record, list(self._inspections(record, features, shapes))))
        classes: Counter[int] = collections.Counter()
        images = 0
        for offset, record, inspections in waiting:
            for prefix, inspect in inspections:
                image_result = inspect(self._settings.min_size or 1)
                images += 1
                for kind, message in image_result.findings:
                    findings.append(Finding(kind, path, prefix + message, offset, example_name(record)))
                if image_result.size == (0, 0):
                    break
                classes.update(image_result.classes)
        return Outcome(findings, tally, classes, images)

    def image_validator(self) -> "ImageValidator":
        with self._lock:
            if self._image_validator is None:
                from resilient_train._check.image_validator import ImageValidator

                self._image_validator = ImageValidator(self._settings)
            return self._image_validator

    def _inspections(
        self, record: bytes, features: Dict[bytes, example.Feature], shapes: List[schema.Shape]
    ) -> "Iterator[Tuple[str, Callable[[int], ImageResult]]]":
        """One for each image, with the beginning of its messages. It takes the least size."""
        names = [name for name, kind, _, _ in shapes if kind == schema.IMAGE]
        encoded = example.strings(record, features.get(keys.IMAGE))
        if self._settings.is_detection or any(not features[key].is_list for key in _BOX_KEYS.intersection(features)):
            passed = self._precheck(record, features)
            yield "", functools.partial(self.image_validator().record, record, b"".join(encoded[:1]), passed)
            names = [name for name in names if name != keys.IMAGE]
        elif encoded and keys.IMAGE not in names and _is_some_file(encoded[0][: sniff.HEAD_BYTES]):
            names.append(keys.IMAGE)
        for name in names:
            for data in example.strings(record, features[name]):
                yield printable(name, 200) + ": ", functools.partial(self.image_validator().image, data)


def _is_some_file(head: bytes) -> bool:
    """Such as a WebP, an error page or nothing at all. Other bytes may be raw pixels, which the schema goes."""
    kind = sniff.recognise(head)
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
