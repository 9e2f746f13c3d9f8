"""Judges the records of one batch, each on its own."""

import collections
import threading
from typing import TYPE_CHECKING, Counter, Dict, List, NamedTuple, Optional, Tuple

from resilient_train._check import schema
from resilient_train._check.findings import Finding
from resilient_train._check.screen import Screen
from resilient_train._check.settings import Settings
from resilient_train._records import Batch, example, sniff
from resilient_train._records.names import example_name
from resilient_train._text import printable

if TYPE_CHECKING:
    from resilient_train._check.inspector import Inspector, Verdict

_BOX_KEYS = frozenset(b"image/object/bbox/" + name for name in (b"xmin", b"xmax", b"ymin", b"ymax"))


class Outcome(NamedTuple):
    findings: List[Finding]
    tally: schema.Tally
    #: The number of boxes of each class, in the records that passed.
    classes: Counter[int]
    images: int


class Judge:
    """TensorFlow is imported at the first image, so records without one are checked without it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._screen = Screen(settings)
        self._inspector: "Optional[Inspector]" = None
        self._lock = threading.Lock()

    def __call__(self, path: str, batch: Batch) -> Outcome:
        findings: List[Finding] = []
        tally = schema.Tally()
        classes: Counter[int] = collections.Counter()
        images = 0
        for offset, record in zip(*batch):
            try:
                features = example.parse(record)
            except example.MalformedError as error:
                findings.append(Finding("not_example", path, str(error), offset, example_name(record)))
                continue
            shapes = schema.shapes_of(record, features)
            tally.records += 1
            tally.shapes.update(shapes)
            problems: List[Tuple[str, str]] = []
            for prefix, verdict in self._verdicts(record, features, shapes):
                images += 1
                problems += [(kind, prefix + message) for kind, message in verdict.findings]
                if verdict.size == (0, 0):
                    break
                classes.update(verdict.classes)
            if problems:
                findings += [Finding(kind, path, message, offset, example_name(record)) for kind, message in problems]
        return Outcome(findings, tally, classes, images)

    def inspector(self) -> "Inspector":
        with self._lock:
            if self._inspector is None:
                from resilient_train._check.inspector import Inspector

                self._inspector = Inspector(self._settings)
            return self._inspector

    def _verdicts(
        self, record: bytes, features: Dict[bytes, example.Feature], shapes: List[schema.Shape]
    ) -> "List[Tuple[str, Verdict]]":
        """One for each image, with the beginning of its messages."""
        min_size = self._settings.min_size or 1
        names = [name for name, kind, _, _ in shapes if kind == schema.IMAGE]
        verdicts = []
        encoded = example.strings(record, features.get(schema.ENCODED))
        if self._settings.is_detection or any(not features[key].is_list for key in _BOX_KEYS.intersection(features)):
            sound = self._screen(record, features)
            verdicts.append(("", self.inspector().record(record, b"".join(encoded[:1]), sound, min_size)))
            names = [name for name in names if name != schema.ENCODED]
        elif encoded and schema.ENCODED not in names and _is_some_file(encoded[0][: sniff.HEAD_BYTES]):
            names.append(schema.ENCODED)
        for name in names:
            for data in example.strings(record, features[name]):
                verdicts.append((printable(name, 200) + ": ", self.inspector().image(data, min_size)))
        return verdicts


def _is_some_file(head: bytes) -> bool:
    """Such as a WebP, an error page or nothing at all. Other bytes may be raw pixels, which the schema judges."""
    kind = sniff.recognise(head)
    return kind is not None and not kind.is_plain_text


class _NeedsTensorFlow(Exception):
    pass


class _PlainJudge(Judge):
    def inspector(self) -> "Inspector":
        raise _NeedsTensorFlow


def judge_without_tensorflow(settings: Settings, path: str, batch: Batch) -> Optional[Outcome]:
    """For a worker process. None if the batch holds an image."""
    try:
        return _PlainJudge(settings)(path, batch)
    except _NeedsTensorFlow:
        return None
