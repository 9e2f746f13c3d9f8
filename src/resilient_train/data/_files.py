"""Reads record files for a pipeline, and reports their faults. The dataset and the queue reader share this."""

import os
import shlex
from typing import Any, Dict, Iterator, List, Optional, Tuple

from resilient_train._diagnosis import Phase
from resilient_train._errors import DataError, ResilientTrainError
from resilient_train._records import Batch, Damage, FlakyRead, NotRecords, RecordFile
from resilient_train._text import describe_error, printable
from resilient_train._tf.gfile import file_system
from resilient_train.data._monitor import Fault, Monitor, Place

_BATCH_BYTES = 1 << 20

#: The number of records in each local, uncompressed file that this process has read whole and found sound.
#: The key is the path, the size, the time of the last change and the record limit.
_SOUND: Dict[Tuple[str, int, int, int], int] = {}


def open_records(monitor: Monitor, path: str) -> RecordFile:
    recovery = monitor.recovery()

    def retry(action):  # type: ignore[no-untyped-def]
        result = recovery.call(action, Phase.READ, "reading " + printable(path))
        recovery.refill()
        return result

    return RecordFile(file_system(path), path, monitor.policy.max_record_bytes, retry)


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

    def sound_records(self, path: str) -> Tuple[int, int]:
        """The record count and the size of a file that TensorFlow's own reader may read. Otherwise zeros."""
        self._monitor.check()
        if self._monitor.fast_forward.is_on:
            return 0, 0
        try:
            stat = os.stat(path)
        except OSError:
            return 0, 0
        count = _SOUND.get((path, stat.st_size, stat.st_mtime_ns, self._monitor.policy.max_record_bytes), 0)
        return count, stat.st_size if count else 0

    def batches(self, path: str, offset: int = 0, records_before: int = 0) -> Iterator[Batch]:
        """The intact records from ``offset`` on."""
        monitor = self._monitor
        with monitor.lock:
            monitor.budget.files.add(path)
        monitor.read(0, records_before)
        count = records_before
        try:
            for batch in self._salvage(path, offset):
                count += len(batch.records)
                drop = monitor.fast_forward.take(len(batch.records), self.size)
                if drop < len(batch.records):
                    yield batch._replace(records=batch.records[drop:], offsets=batch.offsets[drop:]) if drop else batch
        except ResilientTrainError as error:
            monitor.stop(error)
        except OSError as error:
            message = "{} cannot be read ({}). Check the path and its permissions."
            monitor.stop(DataError(message.format(printable(path), describe_error(error))), error)
        self._finished(path, count)

    def _salvage(self, path: str, offset: int) -> Iterator[Batch]:
        count, sound = 0, offset == 0
        waiting: List[Damage] = []  # Its cost in records is known only once a record has been seen.
        with open_records(self._monitor, path) as file:
            for finding in file.scan(offset, _BATCH_BYTES):
                sound = sound and isinstance(finding, Batch)
                if isinstance(finding, Batch):
                    self._records += len(finding.records)
                    self._bytes += finding.end - finding.offsets[0]
                    count += len(finding.records)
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
            if sound and not file.compressed and file_system(path).is_local:
                _SOUND[path, file.stat.size, file.stat.mtime_ns, self._monitor.policy.max_record_bytes] = count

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
        problem = "the record at byte {:,} was bad on the first read and sound on the second.".format(flaky.offset)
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
