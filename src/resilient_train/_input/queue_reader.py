"""The salvaging reader, for queue pipelines."""

import collections
import itertools
import os
import threading
from typing import Any, Callable, Deque, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from resilient_train._input import pairing
from resilient_train._input.context import GraphInputs
from resilient_train._input.downstream import Downstream
from resilient_train._input.file_sources import unread_fault, unread_part
from resilient_train._input.provenance import MAX_INDEX, UNKNOWN, Reading, TagForm
from resilient_train._input.reader import FileReader, NativeProgress
from resilient_train._input.states import States
from resilient_train._tf import queues, tf
from resilient_train._tf.attached import attach, attached, attached_or_new
from resilient_train._tf.core import constant_value, outermost_graph
from resilient_train._tf.function_defs import new_name
from resilient_train._tf.functions import Layout, py_call
from resilient_train._tf.graphs import OWN_READ, in_control_flow, unfinalized

_MAX_SESSIONS = 16

#: A key, a record and its tag.
_Found = Tuple[bytes, bytes, int]


class DirectRead(NamedTuple):
    #: Gets a session, and gives what one thread calls for the keys, the records and the tags of each read.
    in_session: Callable[[Any], Callable[[], List[Any]]]
    reader: "QueueReader"
    file_queue: Any
    as_vectors: bool


class _Cursor:
    """Where the reader is, in one session."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.files: Deque[Iterator[_Found]] = collections.deque()
        self.records_produced = self.files_completed = 0

    def reset(self) -> int:
        with self.lock:
            self.files.clear()
            self.records_produced = self.files_completed = 0
        return 0

    def take(self, count: int) -> List[_Found]:
        """Up to ``count`` records of one file. Nothing means that it needs a further file."""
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

    def __init__(self, context: GraphInputs, stock_read: Any = None) -> None:
        self._context = context
        self._marker, graph = new_name("reader") + "_", stock_read.graph if stock_read else outermost_graph()
        site = context.new_site(lambda: pairing.follow(graph, self._marker, getattr(stock_read, "name", "")), False)
        self._files = FileReader(context, site)
        self._cursors: States[_Cursor] = States(_MAX_SESSIONS)
        #: These are set if a pipeline numbers the records.
        self.pipeline: Any = None
        self.site = 0
        self._number = queues.once_per_session(self._new_cursor)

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
        return np.int64(self._cursors.add(_Cursor()))

    def _ask(self, question: Any) -> Any:
        def answer(number: int) -> Any:
            return np.int64(question(self._cursors[number]))

        return py_call(answer, [self._number()], Layout.scalars(tf.int64))[0]

    def _records(self, path: bytes) -> Iterator[_Found]:
        source, reading = self.pipeline.open_file(self.site, path) if self.pipeline else (None, Reading(-2 * MAX_INDEX))
        if not reading.rest_is_wanted:
            return
        index, offset = source.known_offset(reading.first_wanted) if source else (0, 0)
        for batch in self._files.batches(os.fsdecode(path), NativeProgress(last_start=offset)):
            if batch and source:
                source.offsets[index] = batch.offsets[0]
            elif self.pipeline:
                self.pipeline.drop(TagForm(), reading.first_tag + index)
            for row in np.flatnonzero(reading.wants(index, len(batch.records))).tolist() if batch else ():
                assert batch
                yield b"%s:%d" % (path, batch.offsets[row]), batch.records[row], reading.first_tag + index + row
            index += len(batch.records) if batch else 1
        if source:
            source.count = index

    def _take(self, number: int, wanted: int, as_vectors: bool, path: Optional[bytes] = None) -> List[Any]:
        """Whether a further file is needed, the keys, the records and their tags."""
        self._context.errors.check()
        cursor = self._cursors[number]
        if path is not None:
            cursor.files.append(self._records(path))
        found = cursor.take(int(wanted))
        if not as_vectors:
            return [not found, *(found[0] if found else (b"", b"", UNKNOWN))]
        table = np.empty((3, len(found)), object)
        table[:] = list(zip(*found)) if found else b""
        return [not found, table[0], table[1], table[2].astype(np.int64)]

    def _read(self, queue: Any, count: Any, shape: List[None], name: Optional[str]) -> Any:
        def take(number: int, wanted: int, *path: bytes) -> List[Any]:
            needs_file, *values, _ = self._take(number, wanted, bool(shape), *path)
            return [np.bool_(needs_file)] + [np.array(value, object) for value in values]

        layout = Layout([tf.bool, tf.string, tf.string], [tf.TensorShape(s) for s in ([], shape, shape)])
        with tf.name_scope(name, "ReaderRead"):
            arguments = [self._number(), tf.cast(count, tf.int64)]
            _, keys, records = tf.while_loop(
                lambda needs_file, *_: needs_file,
                lambda *_: py_call(take, arguments + [queues.dequeue_name(queue)], layout),
                py_call(take, arguments, layout),
                back_prop=False,
            )
            keys, records = tf.identity_n([keys, records], name=OWN_READ + self._marker)
            self.offer_directly(keys.op, queue, arguments[1], bool(shape))
            return queues.Read(keys, records)

    def offer_directly(self, op: Any, queue: Any, count: Any, as_vectors: bool) -> None:
        self._context.skips.expected_files.update(queues.names_in(queue))
        wanted = constant_value(tf.convert_to_tensor(count))
        if wanted is None or op.control_inputs or in_control_flow(op) or op.graph.building_function:
            return
        number_in_session, next_file = self._number(), queues.dequeue_name(queue)

        def in_session(session: Any) -> Callable[[], List[Any]]:
            number = session.run(number_in_session)

            def read() -> List[Any]:
                needs_file, *values = self._take(number, wanted, as_vectors)
                while needs_file:
                    needs_file, *values = self._take(number, wanted, as_vectors, session.run(next_file))
                return values

            return read

        attach(op, DirectRead, DirectRead(in_session, self, getattr(queue, "queue_ref", queue), as_vectors))


def direct_read(context: GraphInputs, op: Any) -> Optional[DirectRead]:
    """What gives the values of a record reader's op without running it. None for any other op.

    That saves a queue runner one of its two runs, and gets a stock reader in a finished graph its salvage.
    """
    stock = queues.stock_record_read(op)
    if stock and not attached(op, DirectRead):
        with unfinalized(op.graph), op.graph.as_default(), tf.device(op.device):
            reader = attached_or_new(stock.reader, QueueReader, lambda: QueueReader(context, op))
            reader.offer_directly(op, stock.queue, 1 if stock.up_to is None else stock.up_to, stock.up_to is not None)
    return attached(op, DirectRead)


def name_cut_files(context: GraphInputs, op: Any) -> None:
    """A reader of fixed-length records says nothing of a file that ends inside a record."""
    reader = op.inputs[0].op if op.type.startswith("ReaderRead") else None
    if reader is None or not reader.type.startswith("FixedLengthRecordReader") or reader.get_attr("hop_bytes"):
        return
    sizes = [reader.get_attr(part + "_bytes") for part in ("header", "record", "footer")]
    for path in queues.names_in(op.inputs[1]):
        problem = unread_part(path, bool(reader.node_def.attr["encoding"].s), *sizes)
        if problem:
            context.skips.budget.counted_late.add(0)
            context.skips.skip(unread_fault(path, problem), context.new_site(Downstream, in_order=False), 0, None)
