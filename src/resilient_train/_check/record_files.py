"""Checks a set of record files that belong together."""

import array
import collections
import functools
import itertools
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Sequence, Set, Tuple

from resilient_train._check import examples, labels, reading, schema, traits
from resilient_train._check.findings import Finding, Result, Subject
from resilient_train._check.parallel import in_order
from resilient_train._check.reading import Piece
from resilient_train._check.settings import Progress, Settings
from resilient_train._detection import keys
from resilient_train._files import is_url
from resilient_train._text import counted, listed, printable
from resilient_train._tfrecord import example
from resilient_train._tfrecord.example import example_name

#: Below these sizes, starting processes takes longer than it saves.
_PARSE_IN_PROCESSES_FROM, _FRAME_IN_PROCESSES_FROM = 8 << 20, 128 << 20


class FileVerdict:
    """What ``repair`` needs to know of a file."""

    def __init__(self, path: str) -> None:
        #: The size and the time of the last change, from before it was read.
        self.stamp = reading.stamp_of(path)
        self.intact = 0
        self.damaged_ranges = 0
        #: The offsets of the intact records that fail.
        self.bad = array.array("q")
        #: Why the file was not read to its end.
        self.abandoned: Optional[Finding] = None

    @property
    def good(self) -> int:
        return self.intact - len(self.bad)


class RecordCheck:
    """Args:
    name: What the set is called.
    paths: Its files.
    validator: Checks records by ``settings``. Sets may share one, which saves building its graphs again.
    """

    def __init__(
        self, name: str, paths: Sequence[str], settings: Settings, validator: examples.RecordValidator, result: Result
    ) -> None:
        self.name = name
        self.files = {path: FileVerdict(path) for path in paths}
        self.schema: Optional[schema.Schema] = None
        self._settings = settings
        self._validator = validator
        self._result = result
        self._bytes = sum(file.stamp.size for file in self.files.values())
        self._tally = traits.Tally()
        self._classes: labels.ClassCounts = collections.Counter()
        self._images = 0

    def run(self, progress: Progress) -> None:
        with progress(self.name, self._bytes, "B") as advance:
            (self._frame if self._settings.framing_only else self._read)(advance)
        if self._tally.records:
            self.schema = schema.Schema(self._tally, self._settings)
            self._result.add(Finding("uneven_feature", self.name, text) for text in self.schema.uneven())
            self._result.add(Finding("not_checked", self.name, text) for text in self._not_checked())
            if self.schema.has_exceptions():
                with progress(self.name + " (odd records)", self._bytes, "B") as advance:
                    self._find_exceptions(self.schema, advance)
        self._result.subjects.append(self._subject())

    def _frame(self, advance: Callable[[int], object]) -> None:
        paths, jobs = list(self.files), min(self._settings.jobs, len(self.files))
        if jobs == 1 or self._bytes < _FRAME_IN_PROCESSES_FROM:
            for piece in reading.pieces(paths, self._settings):
                self._take(piece)
                advance(piece.size)
            return
        work = functools.partial(reading.framing_of, self._settings)
        for path, (records, findings) in in_order(work, paths, jobs, in_processes=not any(map(is_url, paths))):
            self.files[path].intact = records
            for finding in findings:
                self._take(Piece(path, 0, finding=finding))
            advance(self.files[path].stamp.size)

    def _read(self, advance: Callable[[int], object]) -> None:
        for piece, outcome in self._outcomes():
            self._take(piece)
            if piece.batch:
                outcome = outcome or self._validator(piece.path, piece.batch)
                self._reject(outcome.findings)
                self._tally.add(outcome.examples, outcome.shapes)
                self._classes.update(outcome.classes)
                self._images += outcome.images
            advance(piece.size)

    def _outcomes(self) -> Iterator[Tuple[Piece, Optional[examples.Outcome]]]:
        """The first records tell whether the time will go into decoding, for threads, or parsing, for processes."""
        stream = reading.pieces(list(self.files), self._settings)
        is_plain = False
        for piece in stream:
            if piece.batch:
                is_plain = _validate_plain(self._settings, piece) is not None
                stream = itertools.chain([piece], stream)
                break
            yield piece, None
        if not is_plain:
            yield from in_order(
                lambda each: each.batch and self._validator(each.path, each.batch), stream, self._settings.jobs
            )
            return
        jobs = self._settings.jobs if self._bytes >= _PARSE_IN_PROCESSES_FROM else 1
        yield from in_order(functools.partial(_validate_plain, self._settings), stream, jobs, in_processes=True)

    def _find_exceptions(self, usual: schema.Schema, advance: Callable[[int], object]) -> None:
        """What is usual is known only after the last record, so naming the odd ones takes a second pass."""
        for path, verdict in self.files.items():
            known: Set[int] = set(verdict.bad)
            for piece in reading.pieces([path], self._settings):
                for offset, record in zip(*piece.batch) if piece.batch else ():
                    for kind, message, is_harmless in () if offset in known else _differences(usual, record):
                        self._reject([Finding(kind, path, message, offset, example_name(record), is_harmless)])
                advance(piece.size)

    def _not_checked(self) -> Iterator[str]:
        settings, features = self._settings, self._tally.features
        if self._tally.is_partial:
            yield "only the first {:,} names of features were compared".format(len(features))
        usual = [name for name in (keys.CLASS_LABEL, keys.CLASS_MASK) if name in features and not settings.is_detection]
        for name in settings.label_keys + settings.mask_keys or usual:
            contents = features[name][traits.CONTENT] if name in features else {}
            if settings.num_classes and not (example.INT64 in contents or traits.IMAGE in contents):
                yield "{} holds neither whole numbers nor a mask in any record".format(printable(name))
        has_classes = any(name in features for name in (keys.CLASS_LABEL, keys.CLASS_MASK, *keys.BOX))
        if settings.num_classes and not (
            has_classes or settings.is_detection or settings.label_keys + settings.mask_keys
        ):
            names = [printable(name) for name in sorted(features)]
            yield "no class was checked. Name its feature with --label-key or --mask-key; there is " + listed(names, 20)

    def _take(self, piece: Piece) -> None:
        verdict = self.files[piece.path]
        if piece.batch:
            verdict.intact += len(piece.batch.records)
        if piece.finding:
            self._result.add([piece.finding])
            verdict.damaged_ranges += piece.finding.kind == "damaged_range"
            if piece.finding.kind in reading.ABANDONED:
                verdict.abandoned = piece.finding

    def _reject(self, findings: List[Finding]) -> None:
        """A record has one fault at most."""
        self._result.add(findings)
        for finding in findings:
            if finding.is_fault and finding.offset is not None:
                self.files[finding.path].bad.append(finding.offset)

    def _subject(self) -> Subject:
        good, intact = (sum(getattr(file, name) for file in self.files.values()) for name in ("good", "intact"))
        parts = [counted(len(self.files), "file"), counted(intact, "intact record")]
        if self._settings.framing_only:
            parts.append("framing only")
        else:
            parts += ["{:,} good".format(good), counted(self._images, "image")]
        facts: Dict[str, Any] = {"bytes": self._bytes, "records": intact, "good_records": good, "images": self._images}
        facts["files"] = [
            {"path": path, "records": file.intact, "good_records": file.good, "damaged_ranges": file.damaged_ranges}
            for path, file in self.files.items()
        ]
        if not self._settings.framing_only:
            facts.update(labels.class_facts(self._classes, self._settings))
        return Subject("records", self.name, ", ".join(parts), facts)


def _validate_plain(settings: Settings, piece: Piece) -> Optional[examples.Outcome]:
    return examples.validate_without_tensorflow(settings, piece.path, piece.batch) if piece.batch else None


def _differences(usual: schema.Schema, record: bytes) -> List[schema.Difference]:
    try:
        return usual.differences(traits.shapes_of(record, example.parse(record)))
    except example.MalformedError:  # It was damaged in the first pass, or the file has changed since.
        return []


def contrasts(checks: Iterable[RecordCheck]) -> Iterator[Finding]:
    """How the features of each set differ from those of the largest."""
    ranked = sorted(checks, key=lambda check: -sum(file.intact for file in check.files.values()))
    schemas = [(check.name, check.schema) for check in ranked if check.schema]
    for name, own in schemas[1:]:
        for text in own.contrast(schemas[0][1]):
            yield Finding("uneven_feature", name, "{} in {}".format(text, printable(schemas[0][0])))
