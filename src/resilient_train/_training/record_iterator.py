"""``tf_record_iterator``, which goes on past damage.

Nothing is known of what a script does with the records: it may pair them with a list by their position. So a lost
record keeps its place. It can be counted, and stops the run when it is used.
"""

import os
from typing import Any, Callable, Iterator, NoReturn, Optional

from resilient_train._errors import instead_of
from resilient_train._ledger import Ledger, content_key
from resilient_train._ledger.budget import Budget
from resilient_train._policy import Policy
from resilient_train._rules import Purpose, SkipFacts, may_skip
from resilient_train._text import printable
from resilient_train._tf import tf
from resilient_train._tfrecord import Batch, Damage, NotRecords, RecordFile
from resilient_train._user_files import file_system


class DamagedRecord:
    def __init__(self, refusal: BaseException) -> None:
        self._refusal = refusal

    def _use(self, *args: Any) -> NoReturn:
        raise self._refusal

    __getattr__ = __bytes__ = __len__ = __int__ = __float__ = __getitem__ = __eq__ = __hash__ = __str__ = _use
    __reduce_ex__ = _use


class RecordIterators:
    """Those of one scope. They share a budget, since a script counts file after file."""

    def __init__(self, policy: Policy, ledger: Callable[[], Ledger]) -> None:
        self._policy, self._ledger = policy, ledger
        self._budget = Budget()
        self._budget.configure(policy, "train")
        self._refusal: Optional[BaseException] = None

    def records(self, path: str, stock: Any) -> Iterator[Any]:
        """TensorFlow's own iterator goes as far as the file is intact."""
        read, delivered = self._budget.read, 0
        try:
            for record in stock:
                read[0] += 1
                delivered += 1
                yield record
            return
        except tf.errors.DataLossError as error:
            cause = error
        size = records = 0
        with RecordFile(file_system(path), path, self._policy.max_record_bytes) as file:
            for item in file.scan():
                if isinstance(item, Batch):
                    fresh = item.records[max(0, delivered - records) :]
                    read[0] += len(fresh)
                    yield from fresh
                    size, records = size + item.end - item.offsets[0], records + len(item.records)
                elif isinstance(item, Damage):
                    lost = item.records_lost(size / records if records else None)
                    content = [str((item.start, item.end)).encode(), item.sample]
                    details = {
                        "start": item.start,
                        "end": item.end,
                        "reason": item.reason,
                        "compressed": item.compressed,
                    }
                    problem = item.describe() + "."
                    yield from self._lose(path, "damaged_range", problem, content, cause, records_lost=lost, **details)
                elif isinstance(item, NotRecords):
                    problem = "this is no TFRecord file; it is {}. {}".format(item.what, item.advice)
                    content = [item.what.encode()]
                    yield from self._lose(path, "not_records", problem, content, cause, what=item.what, size=item.size)

    def explained(self, error: Optional[BaseException]) -> Optional[BaseException]:
        """Native code, as that of protobuf, only says that a lost record has the wrong type."""
        is_use = isinstance(error, TypeError) and DamagedRecord.__name__ in str(error)
        return self._refusal if is_use else None

    def _lose(
        self, path: str, kind: str, problem: str, content: Any, cause: BaseException, **details: Any
    ) -> Iterator[Any]:
        fault, count = "{}: {}".format(printable(path), problem), details.get("records_lost", 0)
        key = content_key(kind.encode(), b"train", os.fsencode(path), *content)  # As training's reader has it.
        self._budget.read[0] += count
        verdict = self._budget.lose(0, key, fault, count=count) if count or not self._policy.max_bad_fraction else None
        if verdict:
            raise instead_of(verdict, cause)
        partners = ("whatever the script does with the records of tf_record_iterator",)
        refusal = may_skip(SkipFacts(Purpose.READS, partners, is_independent=self._policy.independent_streams))
        consequence = "Its place is kept, so that it can be counted." if refusal else "tf_record_iterator skips it."
        self._ledger().record(
            kind, fault + "\n" + consequence, key, path=path, name=printable(path), mode="train", **details
        )
        if refusal:
            self._refusal = instead_of(refusal.error(fault + "\nIt cannot be skipped"), cause)
            yield from [DamagedRecord(self._refusal)] * max(count, 1)
