"""Writes copies of record files that hold exactly the records that the check passed."""

import contextlib
import glob
import os
import uuid
import zlib
from typing import Any, Callable, Dict, Iterator, NamedTuple, Optional, Sequence

from resilient_train._check import reading
from resilient_train._check.findings import Result
from resilient_train._check.record_files import FileVerdict, RecordCheck
from resilient_train._check.settings import Progress, Settings
from resilient_train._errors import UsageError
from resilient_train._files import is_url
from resilient_train._text import printable
from resilient_train._tfrecord import framing, sniff
from resilient_train._user_files import read_head

#: Faults that leave the copies incomplete as a set.
BEYOND_REPAIR = ("missing_shard", "not_records", "input_path", "unreadable")

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}


class Destination(NamedTuple):
    directory: str
    #: "none", "gzip" or "zlib". By default a copy is compressed if its input is and its name says so.
    compression: Optional[str] = None
    #: Whether a file in the directory that is no input, and differs from the copy, may be replaced.
    overwrite: bool = False
    dry_run: bool = False

    def path_for(self, source: str) -> str:
        return os.path.join(self.directory, os.path.basename(source))


class Copy(NamedTuple):
    source: str
    target: str
    verdict: FileVerdict
    compression: str = "none"
    #: Why it was not written.
    problem: str = ""


class _NotWritten(Exception):
    pass


def refuse_conflicts(sources: Sequence[str], destination: Destination) -> None:
    """Raises ``UsageError`` if a copy would take the place of an input, or of another copy."""
    if is_url(destination.directory):
        raise UsageError("Copies are written to a local directory only. Write them there, and upload them.")
    if os.path.exists(destination.directory) and not os.path.isdir(destination.directory):
        raise UsageError("-o names a directory, and {} is a file.".format(printable(destination.directory)))
    inputs = {_identity(source): source for source in sources}
    taken: Dict[str, str] = {}
    for source in sources:
        target = destination.path_for(source)
        if _identity(target) in inputs:
            message = "{} would replace the input {}. Give -o another directory."
            raise UsageError(message.format(printable(target), printable(inputs[_identity(target)])))
        rival = taken.setdefault(os.path.normcase(target), source)
        if rival != source:
            message = "{} and {} would both become {}. Repair them into two directories."
            raise UsageError(message.format(*map(printable, (rival, source, target))))


def verdicts_of(checks: Sequence[RecordCheck], result: Result) -> Dict[str, FileVerdict]:
    """Raises ``UsageError`` if the check could not tell which records are good."""
    if any(group.is_fault and group.kind.code in ("config", "label_map", "num_classes") for group in result.groups):
        raise UsageError("Which records are good depends on the config and its label map. Correct those first.")
    verdicts: Dict[str, FileVerdict] = {}
    for check in checks:
        for path, verdict in check.files.items():
            first = verdicts.setdefault(path, verdict)
            if first is not verdict:  # Two readers of a config name it, with different label maps.
                first.bad.extend(set(verdict.bad).difference(first.bad))
    return verdicts


def write_copies(
    verdicts: Dict[str, FileVerdict], destination: Destination, settings: Settings, progress: Progress
) -> Iterator[Copy]:
    for source, verdict in verdicts.items():
        copy = Copy(source, destination.path_for(source), verdict)
        try:
            if verdict.abandoned:
                raise _NotWritten(verdict.abandoned.message)
            if not verdict.good:
                raise _NotWritten("no record in it is good, and an empty file can hang a pipeline")
            copy = copy._replace(compression=destination.compression or _own_compression(source))
            with progress(copy.target, verdict.stamp.size, "B") as advance:
                content = _good_records(copy, settings, advance)
                if os.path.lexists(copy.target) and not destination.overwrite:
                    _require_equal(copy.target, content)
                elif not destination.dry_run:
                    _write_whole(copy.target, content)
        except _NotWritten as error:
            copy = copy._replace(problem=str(error))
        except OSError as error:
            copy = copy._replace(problem="{}: {}".format(printable(copy.target), error.strerror or error))
        yield copy


def _identity(path: str) -> Any:
    """The same for all names of one file, links included."""
    try:
        found = os.stat(path)
    except OSError:
        return os.path.abspath(path)
    return (found.st_dev, found.st_ino) if found.st_ino else os.path.normcase(os.path.realpath(path))


def _own_compression(source: str) -> str:
    named = reading.compression_in_name(source)
    return named if named and sniff.compression_entry(read_head(source)) else "none"


def _good_records(copy: Copy, settings: Settings, advance: Callable[[int], object]) -> Iterator[bytes]:
    deflater = zlib.compressobj(wbits=_WINDOW_BITS[copy.compression]) if copy.compression != "none" else None
    bad, intact = set(copy.verdict.bad), 0
    for piece in reading.pieces([copy.source], settings):
        if piece.finding and piece.finding.kind in reading.ABANDONED:
            raise _NotWritten(piece.finding.message)
        if piece.batch:
            intact += len(piece.batch.records)
            data = b"".join(framing.frame(record) for offset, record in zip(*piece.batch) if offset not in bad)
            yield deflater.compress(data) if deflater else data
        advance(piece.size)
    if intact != copy.verdict.intact or reading.stamp_of(copy.source) != copy.verdict.stamp:
        raise _NotWritten("it changed after it was checked. If something is still writing it, wait for that")
    if deflater:
        yield deflater.flush()


def _require_equal(target: str, content: Iterator[bytes]) -> None:
    """So a repair that was interrupted can simply be run again."""
    with open(target, "rb") as file:
        if any(file.read(len(data)) != data for data in content) or file.read(1):
            raise _NotWritten("{} exists, and holds something else. Use --overwrite".format(printable(target)))


def _write_whole(target: str, content: Iterator[bytes]) -> None:
    """The file gets its name once it is complete and on the disk. Until then no pattern for records matches it."""
    directory, name = os.path.split(target)
    stem = os.path.join(directory, ".{:08x}.".format(zlib.crc32(os.fsencode(name))))
    os.makedirs(directory, exist_ok=True)
    for leftover in glob.glob(glob.escape(stem) + "?" * 8 + ".partial"):  # Of a repair that was killed.
        os.remove(leftover)
    partial = stem + uuid.uuid4().hex[:8] + ".partial"
    try:
        with open(partial, "xb") as file:
            file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)
