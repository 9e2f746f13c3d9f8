"""Reads record files for a pipeline, and reports their faults. The dataset and the queue reader share this."""

import contextlib
import os
import threading
from typing import Dict, Iterator, List, NamedTuple, Optional

from resilient_train._diagnosis import Phase
from resilient_train._errors import DataError, ResilientTrainError
from resilient_train._input.context import GraphInputs
from resilient_train._input.downstream import GuardSite
from resilient_train._input.faults import Fault
from resilient_train._input.provenance import Origin, Source
from resilient_train._shell import command_line
from resilient_train._text import describe_error, printable
from resilient_train._tfrecord import Batch, Damage, FlakyRead, NotRecords, RecordFile, ScanItem
from resilient_train._tfrecord.framing import OVERHEAD
from resilient_train._user_files import file_system

_BATCH_BYTES = 1 << 20
#: What a wide pattern matches beside the records. Any other file stands where records should be.
_NEVER_DATA = ("a label map", "a text file", "a directory")
#: A record further into a compressed file is not read again for its name.
_MAX_COMPRESSED_LOOKUP = 64 << 20


class NativeProgress(NamedTuple):
    """What TensorFlow's own reader has done with a file."""

    delivered: int = 0
    #: The offset of the last record that it delivered.
    last_start: int = 0
    #: The records that it was to deliver. They are counted as read already.
    cleared: int = 0
    batch_size: int = 1


_NO_PROGRESS = NativeProgress()


def open_records(context: GraphInputs, path: str) -> RecordFile:
    retrier = context.retrier()

    def retry(action):  # type: ignore[no-untyped-def]
        result = retrier.call(action, Phase.READ, "reading " + printable(path))
        retrier.reset_attempts()
        return result

    return RecordFile(file_system(path), path, context.policy.max_record_bytes, retry)


def record_origin(context: GraphInputs, source: Source, index: int) -> Origin:
    """For one that has been read, so the offset of its batch is known."""
    at, offset = source.known_offset(index)
    with contextlib.suppress(OSError, ValueError, OverflowError, ResilientTrainError):
        with open_records(context, source.name) as file:
            if not (file.compressed and offset > _MAX_COMPRESSED_LOOKUP):
                offset = file.offset_after(offset, index - at)
                content = file.record_at(offset)
                return Origin(source.name, -1 if content is None else offset, index=index, content=content)
    return Origin(source.name, index=index)


def record_at(context: GraphInputs, path: str, offset: int) -> Origin:
    with contextlib.suppress(OSError, ResilientTrainError), open_records(context, path) as file:
        if not (file.compressed and offset > _MAX_COMPRESSED_LOOKUP):
            return Origin(path, offset, content=file.record_at(offset))
    return Origin(path, offset)


def _without_first(batch: Batch, count: int) -> Batch:
    return Batch(batch.offsets[count:], batch.records[count:]) if count else batch


class FileReader:
    """The Python side of one reader in a graph."""

    def __init__(self, context: GraphInputs, site: GuardSite) -> None:
        self._context, self._site = context, site
        self._has_records: Dict[str, bool] = {}
        self._lock = threading.Lock()
        self._records = self._bytes = self._barren_reads = 0

    def batches(self, path: str, progress: NativeProgress = _NO_PROGRESS) -> Iterator[Optional[Batch]]:
        """The intact records after the native reader's progress, and None for each damaged range."""
        context = self._context
        context.skips.open_file(path)
        context.skips.read(0, progress.delivered - progress.cleared)
        has_records = bool(progress.delivered or progress.last_start)
        try:
            for batch in self._salvage(path, progress):
                has_records |= batch is not None
                yield batch
        except ResilientTrainError as error:
            context.errors.stop(error, site=self._site)
        except OSError as error:
            message = "{} cannot be read ({}). Check the path and its permissions."
            context.errors.stop(DataError(message.format(printable(path), describe_error(error))), error, self._site)
        self._finished(path, has_records)

    def _items(self, file: RecordFile, progress: NativeProgress) -> Iterator[ScanItem]:
        """The scan begins at the last record that was delivered, since a resync goes by the record before it."""
        # The records of the batch that TensorFlow failed on, which have yet to be found valid here.
        in_doubt = min(progress.cleared - progress.delivered, progress.batch_size)
        for item in file.scan(progress.last_start, _BATCH_BYTES):
            if isinstance(item, Batch):
                is_known = progress.delivered > 0 and item.offsets[0] == progress.last_start
                if is_known:
                    self._records += progress.delivered
                    self._bytes += progress.last_start + len(item.records[0]) + OVERHEAD
                item = _without_first(item, is_known)
                if not item.records:
                    continue
                if 0 < in_doubt <= len(item.records):
                    yield FlakyRead(item.offsets[0])
                in_doubt -= len(item.records)
            else:
                in_doubt = 0
            yield item

    def _salvage(self, path: str, progress: NativeProgress) -> Iterator[Optional[Batch]]:
        waiting: List[Damage] = []  # Its cost in records is known only once a record has been seen.
        with open_records(self._context, path) as file:
            for item in self._items(file, progress):
                if isinstance(item, Batch):
                    self._records += len(item.records)
                    self._bytes += item.end - item.offsets[0]
                    self._report_damage(path, waiting)
                    self._context.skips.read(0, len(item.records))
                    yield item
                elif isinstance(item, Damage):
                    waiting.append(item)
                    if self._records or item.is_one_record or len(waiting) > 3:
                        self._report_damage(path, waiting)
                    yield None
                elif isinstance(item, FlakyRead):
                    self._report_flaky(path, item)
                else:
                    self._report_other_file(path, item)
            self._report_damage(path, waiting)

    def _finished(self, path: str, has_records: bool) -> None:
        """Keeps a repeated list of files without a record from spinning."""
        with self._lock:
            self._has_records[path] = has_records
            self._barren_reads += 1
            if self._barren_reads > 20 * len(self._has_records) and not any(self._has_records.values()):
                self._context.skips.stop_if_nothing_read()

    def _report_damage(self, path: str, waiting: List[Damage]) -> None:
        while waiting:
            damage = waiting.pop(0)
            lost = damage.records_lost(self._bytes / self._records if self._records else None)
            details = {"path": path, "start": damage.start, "end": damage.end, "reason": damage.reason}
            fault = Fault(
                "damaged_range",
                printable(path),
                damage.describe() + ".",
                [os.fsencode(path), str((damage.start, damage.end)).encode(), damage.sample],
                dict(details, records_lost=lost, compressed=damage.compressed),
                [(".damaged", damage.sample)],
                "The file's intact records are in use. To write a clean copy: "
                "resilient-train repair {} -o fixed/".format(printable(command_line(path))),
            )
            self._context.skips.read(0, lost)
            self._context.skips.skip(fault, self._site, 0, None, holds_place=damage.is_one_record, count=lost)

    def _report_flaky(self, path: str, flaky: FlakyRead) -> None:
        problem = "a record from byte {:,} on was bad on the first read and valid on the second.".format(flaky.offset)
        advice = "Nothing is lost, but the storage or the memory of this machine is unreliable."
        content = [os.fsencode(path), str(flaky.offset).encode()]
        details = {"path": path, "offset": flaky.offset}
        self._context.skips.note(Fault("second_look", printable(path), problem, content, details, advice=advice))

    def _report_other_file(self, path: str, found: NotRecords) -> None:
        problem = "this is no TFRecord file; it is {}.".format(found.what)
        details = {"path": path, "what": found.what, "size": found.size}
        content = [os.fsencode(path), found.what.encode()]
        fault = Fault("not_records", printable(path), problem, content, details, advice=found.advice)
        self._context.skips.skip_file(
            fault, self._site, not found.size, bool(found.size) and found.what not in _NEVER_DATA
        )
