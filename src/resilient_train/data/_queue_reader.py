"""The salvaging reader, for queue pipelines."""

import collections
import itertools
import os
import threading
from typing import Any, Deque, Dict, Iterator, List, Optional, Tuple

import numpy as np

from resilient_train._tf import datasets, queues, tf
from resilient_train._tf.functions import Layout, py_call
from resilient_train._tf.graphs import OWN_PULL
from resilient_train.data._files import FileReader
from resilient_train.data._monitor import Monitor

_MAX_SESSIONS = 16


class _Cursor:
    """Where the reader is, in one session."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.files: Deque[Iterator[Tuple[bytes, bytes]]] = collections.deque()
        self.records_produced = self.files_completed = 0

    def reset(self) -> int:
        with self.lock:
            self.files.clear()
            self.records_produced = self.files_completed = 0
        return 0

    def take(self, count: int) -> List[Tuple[bytes, bytes]]:
        """Up to ``count`` keys and records of one file. Nothing means that it needs a further file."""
        with self.lock:
            while self.files:
                found = list(itertools.islice(self.files[0], count))
                self.records_produced += len(found)
                if found:
                    return found
                self.files.popleft()
                self.files_completed += 1
            return []


class QueueReader:
    """Has the methods of ``tf.TFRecordReader``, and gives the same keys."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._files = FileReader(monitor)
        self._cursors: Dict[int, _Cursor] = {}
        self._numbers = itertools.count()
        self._sessions = datasets.once_per_session(self._new_cursor)

    def read(self, queue: Any, name: Optional[str] = None) -> Any:
        """The next key and record. ``queue`` gives the names of the files."""
        return self._read(queue, 1, [], name)

    def read_up_to(self, queue: Any, num_records: Any, name: Optional[str] = None) -> Any:
        """Vectors of up to ``num_records`` keys and records."""
        return self._read(queue, num_records, [None], name)

    def num_records_produced(self, name: Optional[str] = None) -> Any:
        return self._ask(lambda cursor: cursor.records_produced)

    def num_work_units_completed(self, name: Optional[str] = None) -> Any:
        return self._ask(lambda cursor: cursor.files_completed)

    def reset(self, name: Optional[str] = None) -> Any:
        return self._ask(_Cursor.reset).op

    def _new_cursor(self) -> Any:
        number = next(self._numbers)
        self._cursors[number] = _Cursor()
        self._cursors.pop(number - _MAX_SESSIONS, None)
        return np.int64(number)

    def _ask(self, question: Any) -> Any:
        def answer(number: int) -> Any:
            return np.int64(question(self._cursors[number]))

        return py_call(answer, [self._sessions.get_next()], Layout.scalars(tf.int64))[0]

    def _records(self, path: bytes) -> Iterator[Tuple[bytes, bytes]]:
        for batch in self._files.batches(os.fsdecode(path)):
            for offset, record in zip(batch.offsets, batch.records):
                yield b"%s:%d" % (path, offset), record

    def _read(self, queue: Any, count: Any, shape: List[None], name: Optional[str]) -> Any:
        def take(number: int, wanted: int, path: Optional[bytes] = None) -> List[Any]:
            self._monitor.check()
            cursor = self._cursors[number]
            if path is not None:
                cursor.files.append(self._records(path))
            found = cursor.take(int(wanted))
            table = np.empty((2, len(found) if shape else 1), object)
            table[:] = list(zip(*found)) if found else b""
            return [np.bool_(not found)] + [row if shape else row.reshape(()) for row in table]

        self._monitor.expected_files.update(queues.names_in(queue))
        layout = Layout([tf.bool, tf.string, tf.string], [tf.TensorShape(s) for s in ([], shape, shape)])
        with tf.name_scope(name, "ReaderRead"):
            arguments = [self._sessions.get_next(), tf.cast(count, tf.int64)]
            _, keys, records = tf.while_loop(
                lambda needs_file, *_: needs_file,
                lambda *_: py_call(take, arguments + [queues.dequeue_name(queue)], layout),
                py_call(take, arguments, layout),
                back_prop=False,
            )
            return queues.Read(*tf.identity_n([keys, records], name=OWN_PULL + self._files.place.marker))
