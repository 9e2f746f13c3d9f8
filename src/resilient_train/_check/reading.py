"""Reads record files with the reader that training uses, and turns what it meets into findings."""

import re
from typing import Any, Callable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from resilient_train._check.findings import Finding
from resilient_train._check.settings import Settings
from resilient_train._diagnosis import Phase
from resilient_train._errors import RecordTooLargeError, RetriesExhaustedError
from resilient_train._files import Stat
from resilient_train._policy import Policy
from resilient_train._retry import Retrier
from resilient_train._text import describe_error, printable
from resilient_train._tfrecord import Batch, Damage, FlakyRead, RecordFile
from resilient_train._user_files import file_system

#: After one of these, the rest of the file has not been read.
ABANDONED = ("unreadable", "record_too_large", "not_records")
READ_ERRORS = (OSError, RetriesExhaustedError)

_POLICY = Policy()
#: Much more, and the C library hands the memory back after each batch, which halves the speed of reading.
_BATCH_BYTES = 1 << 18
_COMPRESSIONS = {"gzip": r"(?i)\.(gz|gzip)$", "zlib": r"(?i)\.(z|zz|zlib)$"}


class Piece(NamedTuple):
    """A stretch of a file: intact records, or something to report."""

    path: str
    #: The stored bytes that it stands for.
    size: int
    batch: Optional[Batch] = None
    finding: Optional[Finding] = None


def compression_in_name(path: str) -> Optional[str]:
    return next((name for name, ending in _COMPRESSIONS.items() if re.search(ending, path)), None)


def patiently(action: Callable[[], Any]) -> Any:
    """Tries again after the faults of the storage that a run would wait out."""
    return Retrier(_POLICY, lambda attempt: None).call(action, Phase.READ)


def unreadable(path: str, error: Exception) -> Finding:
    cause = error.__cause__ if isinstance(error, RetriesExhaustedError) and error.__cause__ else error
    message = printable(getattr(cause, "strerror", None) or describe_error(cause, 300))
    return Finding("missing_file" if isinstance(error, FileNotFoundError) else "unreadable", path, message)


def stamp_of(path: str) -> Stat:
    """For a file that cannot be read, it is empty. Reading the file reports why."""
    try:
        return file_system(path).stat(path)
    except OSError:
        return Stat(0, 0, False)


def pieces(paths: Sequence[str], settings: Settings) -> Iterator[Piece]:
    for path in paths:
        try:
            with RecordFile(file_system(path), path, settings.max_record_bytes, patiently) as file:
                yield from _pieces_of(path, file)
        except RecordTooLargeError as error:
            message = str(error)[len(printable(path)) + 2 :].partition(". ")[0] + "; the rest is not checked"
            yield Piece(path, 0, finding=Finding("record_too_large", path, message))
        except READ_ERRORS as error:
            yield Piece(path, 0, finding=unreadable(path, error)._replace(kind="unreadable"))


def _pieces_of(path: str, file: RecordFile) -> Iterator[Piece]:
    done = 0
    for found in file.scan(batch_bytes=_BATCH_BYTES):
        size = max(0, file.stored_position - done)
        if isinstance(found, Batch):
            if not found.offsets[0] and file.compressed and not compression_in_name(path):
                yield Piece(path, 0, finding=Finding("compressed", path, "it is a GZIP, ZLIB or Snappy stream"))
            yield Piece(path, size, batch=found)
        elif isinstance(found, Damage):
            yield Piece(path, size, finding=Finding("damaged_range", path, found.describe(), found.start))
        elif isinstance(found, FlakyRead):
            yield Piece(path, size, finding=Finding("flaky_read", path, "a checksum failed once", found.offset))
        else:
            yield Piece(
                path, size, finding=Finding("not_records", path, "it is {}. {}".format(found.what, found.advice))
            )
        done += size


def framing_of(settings: Settings, path: str) -> Tuple[int, List[Finding]]:
    """For a worker process: the number of intact records in a file, and the findings."""
    records, findings = 0, []
    for piece in pieces([path], settings):
        records += len(piece.batch.records) if piece.batch else 0
        findings += [piece.finding] if piece.finding else []
    return records, findings
