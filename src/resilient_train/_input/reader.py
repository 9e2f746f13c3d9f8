"""Reads record files for a pipeline, and reports their faults. The dataset and the queue reader share this."""

import os
import shlex
from typing import Any, Dict, Iterator, List, NamedTuple, Optional

from resilient_train._diagnosis import Phase
from resilient_train._errors import DataError, ResilientTrainError
from resilient_train._input.context import Fault, Monitor, Place
from resilient_train._input.header_scanner import Scout
from resilient_train._text import describe_error, printable
from resilient_train._tf.gfile import file_system
from resilient_train._tfrecord import Batch, Damage, Finding, FlakyRead, NotRecords, RecordFile
from resilient_train._tfrecord.framing import OVERHEAD

_BATCH_BYTES = 1 << 20


class HeadStart(NamedTuple):
    """What TensorFlow's own reader has done with a file."""

    delivered: int = 0
    #: The offset of the last record that it delivered.
    last_start: int = 0
    #: The records that it was to deliver. They are counted as read already.
    cleared: int = 0
    batch_size: int = 1


_NO_HEAD_START = HeadStart()


def open_records(monitor: Monitor, path: str) -> RecordFile:
    recovery = monitor.recovery()

    def retry(action):  # type: ignore[no-untyped-def]
        result = recovery.call(action, Phase.READ, "reading " + printable(path))
        recovery.refill()
        return result

    return RecordFile(file_system(path), path, monitor.policy.max_record_bytes, retry)


def _without_first(batch: Batch, count: int) -> Batch:
    return Batch(batch.offsets[count:], batch.records[count:]) if count else batch


class FileReader:
    """The Python side of one reader in a graph."""

    def __init__(self, monitor: Monitor, op: Any = None) -> None:
        self.place = Place(monitor, op)
        self._monitor = monitor
        monitor.fast_forward.add_reader(lambda: self.place.downstream)
        self._record_counts: Dict[str, int] = {}
        self._passed = False
        self._records = self._bytes = self._barren_reads = 0

    def size(self) -> Optional[int]:
        """The number of records in a pass, once there has been one."""
        return sum(self._record_counts.values()) if self._passed else None

    def scout(self, path: str) -> Scout:
        self._monitor.check()
        with self._monitor.lock:
            self._monitor.budget.files.add(path)
        return Scout(path, self._monitor.policy.max_record_bytes)

    def admit(self, count: int) -> bool:
        """Counts records for TensorFlow's own reader, unless Python is to pass over them."""
        if self._monitor.fast_forward.is_on:
            return False
        self._monitor.read(0, count)
        return True

    def batches(self, path: str, head_start: HeadStart = _NO_HEAD_START) -> Iterator[Batch]:
        """The intact records after the head start."""
        monitor = self._monitor
        with monitor.lock:
            monitor.budget.files.add(path)
        monitor.read(0, head_start.delivered - head_start.cleared)
        count = head_start.delivered
        try:
            for batch in self._salvage(path, head_start):
                count += len(batch.records)
                drop = monitor.fast_forward.take(len(batch.records), self.size)
                if drop < len(batch.records):
                    yield _without_first(batch, drop)
        except ResilientTrainError as error:
            monitor.stop(error)
        except OSError as error:
            message = "{} cannot be read ({}). Check the path and its permissions."
            monitor.stop(DataError(message.format(printable(path), describe_error(error))), error)
        self._finished(path, count)

    def _findings(self, file: RecordFile, head_start: HeadStart) -> Iterator[Finding]:
        """The scan begins at the last record that was delivered, since a resync judges by the record before it."""
        # The records of the batch that TensorFlow failed on, which have yet to be found sound here.
        in_doubt = min(head_start.cleared - head_start.delivered, head_start.batch_size)
        for finding in file.scan(head_start.last_start, _BATCH_BYTES):
            if isinstance(finding, Batch):
                is_known = head_start.delivered > 0 and finding.offsets[0] == head_start.last_start
                if is_known:
                    self._records += head_start.delivered
                    self._bytes += head_start.last_start + len(finding.records[0]) + OVERHEAD
                finding = _without_first(finding, is_known)
                if not finding.records:
                    continue
                if 0 < in_doubt <= len(finding.records):
                    yield FlakyRead(finding.offsets[0])
                in_doubt -= len(finding.records)
            else:
                in_doubt = 0
            yield finding

    def _salvage(self, path: str, head_start: HeadStart) -> Iterator[Batch]:
        waiting: List[Damage] = []  # Its cost in records is known only once a record has been seen.
        with open_records(self._monitor, path) as file:
            for finding in self._findings(file, head_start):
                if isinstance(finding, Batch):
                    self._records += len(finding.records)
                    self._bytes += finding.end - finding.offsets[0]
                    self._report_damage(path, waiting)
                    self._monitor.read(0, len(finding.records))
                    yield finding
                elif isinstance(finding, Damage):
                    waiting.append(finding)
                    if self._records or finding.is_one_record or len(waiting) > 3:
                        self._report_damage(path, waiting)
                elif isinstance(finding, FlakyRead):
                    self._report_flaky(path, finding)
                else:
                    self._report_other_file(path, finding)
            self._report_damage(path, waiting)

    def _finished(self, path: str, count: int) -> None:
        """Keeps a repeated list of files without a record from spinning."""
        with self._monitor.lock:
            self._passed |= path in self._record_counts
            self._record_counts[path] = count
            self._barren_reads += 1
            if self._barren_reads > 20 * len(self._record_counts) and not any(self._record_counts.values()):
                if self._monitor.budget.read[0] <= self._monitor.budget.lost[0]:
                    self._monitor.stop(self._monitor.budget.nothing_read())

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
                "resilient-train repair {} -o fixed/".format(printable(shlex.quote(path))),
            )
            with self._monitor.lock:
                self._monitor.budget.read[0] += lost
                self._monitor.skip(fault, self.place, 0, None, count=lost)

    def _report_flaky(self, path: str, flaky: FlakyRead) -> None:
        problem = "a record from byte {:,} on was bad on the first read and sound on the second.".format(flaky.offset)
        advice = "Nothing is lost, but the storage or the memory of this machine is unreliable."
        content = [os.fsencode(path), str(flaky.offset).encode()]
        details = {"path": path, "offset": flaky.offset}
        self._monitor.note(Fault("second_look", printable(path), problem, content, details, advice=advice))

    def _report_other_file(self, path: str, found: NotRecords) -> None:
        problem = "this is no TFRecord file; it is {}.".format(found.what)
        details = {"path": path, "what": found.what, "size": found.size}
        content = [os.fsencode(path), found.what.encode()]
        fault = Fault("not_records", printable(path), problem, content, details, advice=found.advice)
        self._monitor.skip_file(fault, self.place if found.size else None)  # Stock reads nothing from an empty one too.
