"""``tf_record_iterator``, which goes on past damage as the readers of training do."""

import os
import threading
from typing import Any, Callable, Iterator, Optional

from resilient_train._errors import DataBudgetError, PairingError
from resilient_train._ledger import Ledger, content_key
from resilient_train._policy import Policy
from resilient_train._text import printable
from resilient_train._tf import tf
from resilient_train._tfrecord import Batch, Damage, NotRecords, RecordFile
from resilient_train._user_files import file_system

#: The share of bad records means something once this many have been read, and more than this many are bad.
_MIN_READ, _MIN_LOST = 1000, 20


class RecordIterators:
    """Those of one scope. They share a budget, since a script counts file after file."""

    def __init__(self) -> None:
        self.read = self.lost = 0
        #: Its ``reader`` is the one that this thread asked last.
        self.thread = threading.local()


class RecordReader:
    """TensorFlow's own iterator goes as far as the file is intact."""

    def __init__(self, shared: RecordIterators, path: str, policy: Policy, ledger: Callable[[], Ledger]) -> None:
        self._shared, self.path, self._policy, self._ledger = shared, path, policy, ledger
        self._count = 0
        self.is_open = False
        #: The file of another iterator that has been read in turn with this one.
        self._partner: Optional[str] = None

    def records(self, stock: Any) -> Iterator[bytes]:
        thread, self.is_open = self._shared.thread, True
        try:
            for record in self._all(stock):
                self._count += 1
                self._shared.read += 1
                thread.reader = self
                yield record
                last = getattr(thread, "reader", self)
                self._partner = self._partner or (last.path if last is not self and last.is_open else None)
        finally:
            self.is_open = False

    def _all(self, stock: Any) -> Iterator[bytes]:
        try:
            yield from stock
            return
        except tf.errors.DataLossError:
            delivered = self._count
        size = records = 0
        with RecordFile(file_system(self.path), self.path, self._policy.max_record_bytes) as file:
            for item in file.scan():
                if isinstance(item, Batch):
                    yield from item.records[max(0, delivered - records) :]
                    size, records = size + item.end - item.offsets[0], records + len(item.records)
                elif isinstance(item, Damage):
                    self._skip_damage(item, item.records_lost(size / records if records else None))
                elif isinstance(item, NotRecords):
                    problem = "this is no TFRecord file; it is {}. {}".format(item.what, item.advice)
                    self._skip("not_records", problem, 0, [item.what.encode()], what=item.what, size=item.size)
        shared, limit = self._shared, self._policy.max_bad_fraction
        total = shared.read + shared.lost
        if total >= _MIN_READ and shared.lost > max(_MIN_LOST, limit * total):
            raise DataBudgetError(
                "{:.1%} of the records that tf_record_iterator has met are damaged, and the limit is {:.1%}. Repair "
                "the data, or raise Policy.max_bad_fraction. The last file: {}".format(
                    shared.lost / total, limit, printable(self.path)
                )
            )

    def _skip_damage(self, damage: Damage, lost: int) -> None:
        content = [str((damage.start, damage.end)).encode(), damage.sample]
        details = {"start": damage.start, "end": damage.end, "reason": damage.reason, "compressed": damage.compressed}
        self._skip("damaged_range", damage.describe() + ".", lost, content, records_lost=lost, **details)

    def _skip(self, kind: str, problem: str, lost: int, content: Any, **details: Any) -> None:
        fault = "{}: {}".format(printable(self.path), problem)
        if not self._policy.max_bad_fraction:
            raise DataBudgetError(fault + "\nPolicy.max_bad_fraction allows no bad data, so the run stops.")
        last = getattr(self._shared.thread, "reader", self)
        partner = self._partner or (last.path if last is not self and last.is_open else None)
        if partner and not self._policy.independent_streams:
            raise PairingError(
                "{}\nIt cannot be skipped: the script reads this file in turn with {}, so each later record would get "
                "the wrong partner. If the files are unrelated, set Policy.independent_streams.".format(
                    fault, printable(partner)
                )
            )
        self._shared.lost += lost
        key = content_key(kind.encode(), b"train", os.fsencode(self.path), *content)  # As training's reader has it.
        details.update(path=self.path, name=printable(self.path), mode="train")
        self._ledger().record(kind, fault + "\ntf_record_iterator skips it.", key, **details)
