"""Where examples enter a queue pipeline. Each kind of source numbers them, and leaves out those that are not wanted."""

import contextlib
import threading
import zlib
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from resilient_train._input import stored_rows
from resilient_train._input.downstream import Downstream
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.provenance import UNKNOWN, Origin, Reading, Source, TagForm
from resilient_train._input.queue_reader import direct_read
from resilient_train._input.reader import record_origin
from resilient_train._input.sources import row_origin
from resilient_train._ledger import content_key
from resilient_train._tf import graphs, queues, tagged_queues, tf
from resilient_train._tf.core import constant_value
from resilient_train._user_files import file_system

#: Gives the next values, and then their tags.
Take = Callable[[], List[Any]]
_SAMPLES = 64
_PRODUCER_OPS = tuple(
    "Assert Const CountUpTo Greater Identity MatchingFiles Pack RandomShuffle Range ReadVariableOp Reshape "
    "ResourceCountUpTo Shape Size StridedSlice Var".split()
)


class QueueSource:
    """What one enqueue op takes its examples from."""

    #: The tensors that ``in_session`` gives values for, and the static shape of their tags.
    tensors: List[Any]
    tag_shape = tf.TensorShape([])
    form = TagForm()
    #: The ops that decide the order of the examples.
    ordering: Sequence[Any] = ()
    #: The names of its files, as far as they are known.
    files: Sequence[str] = ()
    pipeline: Pipeline

    def join(self, pipeline: Pipeline, shared: Dict[Any, Any]) -> None:
        """``shared`` is the same for all sources of the pipeline."""
        self.pipeline = pipeline

    def in_session(self, session: Any) -> Take:
        """For one thread."""
        raise NotImplementedError

    def _give_vectors(self, are_vectors: bool = True) -> None:
        self.form, self.tag_shape = TagForm(is_batched=are_vectors), tf.TensorShape([None] * are_vectors)


class Dequeued(QueueSource):
    """An earlier queue of the same pipeline."""

    def __init__(self, input_op: Any, form: TagForm, tag_shape: Any) -> None:
        self.tensors, self.form, self.tag_shape = list(input_op.outputs), form, tag_shape
        #: Those of the op that has taken the place of ``input_op``.
        self.tagged: List[Any] = []

    def in_session(self, session: Any) -> Take:
        return session.make_callable(self.tagged)


class Iterated(QueueSource):
    """A guarded dataset, whose pipeline goes on through the queues."""

    def __init__(self, input_op: Any, pipeline: Pipeline) -> None:
        assert pipeline.info.form
        self.tensors, self.pipeline, self.form = list(input_op.outputs), pipeline, pipeline.info.form
        self.tag_shape = tf.TensorShape([None] * self.form.is_batched + [self.form.width] * (self.form.width > 1))

    def join(self, pipeline: Pipeline, shared: Dict[Any, Any]) -> None:
        self._lock = shared.setdefault("lock", threading.Lock())

    def in_session(self, session: Any) -> Take:
        get_next = session.make_callable(self.tensors)

        def take() -> List[Any]:
            with self._lock:
                self.pipeline.batches.recent.clear()
                values = get_next()
                tags = list(self.pipeline.batches.recent)
            # There are two if a summary has taken an element meanwhile.
            return [*values, tags[0] if len(tags) == 1 else np.full_like(tags[0], UNKNOWN)]

        return take


class _Read(QueueSource):
    """A reader. Those that share a queue of files count their passes together."""

    def __init__(self, input_op: Any, file_queue: Any, as_vectors: bool) -> None:
        self.tensors, self._file_queue = list(input_op.outputs), file_queue
        self.files = queues.names_in(file_queue)
        self.ordering = [op for op in file_queue.consumers() if op.type.startswith("QueueEnqueue")] + [file_queue.op]
        self._give_vectors(as_vectors)

    def join(self, pipeline: Pipeline, shared: Dict[Any, Any]) -> None:
        self.pipeline, key = pipeline, self._file_queue.name
        if key not in shared:
            shared[key] = pipeline.add_site(self._locate, Downstream())
        self._site = shared[key]
        if not all(map(_is_producer, self.ordering[:-1])):
            pipeline.learn(why_unknown="it is not known which files its reader is given")

    def _locate(self, source: Source, index: int) -> Origin:
        raise NotImplementedError


class RecordsRead(_Read):
    def __init__(self, context: Any, input_op: Any) -> None:
        direct = direct_read(context, input_op)
        assert direct
        super().__init__(input_op, direct.file_queue, direct.as_vectors)
        self._direct = direct

    def join(self, pipeline: Pipeline, shared: Dict[Any, Any]) -> None:
        super().join(pipeline, shared)
        self._direct.reader.pipeline, self._direct.reader.site = pipeline, self._site

    def in_session(self, session: Any) -> Take:
        return self._direct.in_session(session)

    def _locate(self, source: Source, index: int) -> Origin:
        return record_origin(self.pipeline.context, source, index)


class _Place:
    """Where a stock reader is, in one session."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.path, self.index = b"", -1
        self.source: Optional[Source] = None
        self.reading = Reading(0)


class KeyedRead(_Read):
    """A stock reader of lines or of fixed-length records. Its keys end in the number of each."""

    READERS = ("TextLineReaderV2", "FixedLengthRecordReaderV2")

    def __init__(self, input_op: Any) -> None:
        super().__init__(input_op, input_op.inputs[1], tagged_queues.takes_many(input_op))
        self._reader = reader = input_op.inputs[0].op
        self._rows: Dict[str, stored_rows.StoredRows] = {}
        self._has_lines = reader.type.startswith("TextLine")
        self._first = reader.get_attr("skip_header_lines") + 1 if self._has_lines else 0

    def join(self, pipeline: Pipeline, shared: Dict[Any, Any]) -> None:
        super().join(pipeline, shared)
        self._places = shared.setdefault(self._reader, {})
        self._reset = tagged_queues.reset_of(self._reader)

    def in_session(self, session: Any) -> Take:
        read = session.make_callable(self.tensors)
        for other in [other for other in list(self._places) if other is not session]:
            self._places.pop(other, None)
        place = self._places.setdefault(session, _Place())

        def take() -> List[Any]:
            while True:
                with place.lock:
                    keys, records = read()
                    tags = [self._tag(place, key) for key in (keys if self.form.is_batched else [keys])]
                    if place.reading.is_skipped:
                        session.run(self._reset)
                        place.path, place.source = b"", None
                wanted = [row for row, tag in enumerate(tags) if tag is not None]
                if wanted and self.form.is_batched:
                    return [keys[wanted], records[wanted], np.array([tags[row] for row in wanted], np.int64)]
                if wanted:
                    return [keys, records, np.int64(tags[0] or 0)]

        return take

    def _tag(self, place: _Place, key: bytes) -> Optional[int]:
        """None for an example that is not wanted."""
        path, _, number = key.rpartition(b":")
        index = int(number) - self._first
        if path != place.path or index <= place.index:
            if place.source:
                place.source.count = max(place.source.count, place.index + 1)
            place.source, place.reading = self.pipeline.open_file(self._site, path)
        place.path, place.index, reading = path, index, place.reading
        is_wanted = reading.wanted[index] if index < len(reading.wanted) else reading.rest_is_wanted
        return reading.first_tag + index if is_wanted else None

    def _locate(self, source: Source, index: int) -> Origin:
        path, attr = source.name, self._reader.get_attr
        with contextlib.suppress(OSError, zlib.error):
            if self._has_lines:
                rows = self._rows.setdefault(path, stored_rows.StoredRows(path, False, stored_rows.LINE))
                line, content = rows.find(index + self._first - 1) or (0, None)
                return Origin(path, line=line, index=index, content=content)
            offset = attr("header_bytes") + index * (attr("hop_bytes") or attr("record_bytes"))
            with file_system(path).open(path) as file:
                file.seek(offset)
                stored = None if self._reader.node_def.attr["encoding"].s else file.read(attr("record_bytes"))
            return Origin(path, offset, index=index, content=stored)
        return Origin(path, index=index)


def _is_producer(enqueue: Any) -> bool:
    """Whether each run enqueues the same values, perhaps in another order, as for ``string_input_producer``."""
    values = list(enqueue.inputs)[1:]
    if not tagged_queues.takes_many(enqueue) or len(values) != 1 or values[0].shape.ndims != 1:
        return False
    return all(op.type.startswith(_PRODUCER_OPS) for op in graphs.ops_before([values[0].op]))


class Produced(QueueSource):
    """Strings, or the indices of ``slice_input_producer``. Each goes by its place among the sorted values."""

    def __init__(self, enqueue: Any, dequeues: Sequence[Any]) -> None:
        self._produced, self.ordering = enqueue.inputs[1], [enqueue]
        self._give_vectors()
        indices = [op.outputs[0] for op in dequeues]
        uses = [op for index in indices for op in index.consumers() if op.type in ("Gather", "GatherV2")]
        self._sliced = [op.inputs[0] for op in sorted(uses, key=lambda op: op.name) if op.inputs[1] in indices]
        self._values: Dict[Source, Any] = {}
        self._columns: Optional[List[Any]] = None

    @classmethod
    def of(cls, enqueue: Any, dequeues: Sequence[Any]) -> Optional["Produced"]:
        return cls(enqueue, dequeues) if _is_producer(enqueue) and not enqueue.control_inputs else None

    def join(self, pipeline: Pipeline, shared: Dict[Any, Any]) -> None:
        self.pipeline, self._site = pipeline, pipeline.add_site(self._locate, Downstream())
        with tagged_queues.beside(self._produced.op):
            self.tensors = [tf.placeholder_with_default(self._produced, [None])]  # Some may be left out.
            flat = [tf.reshape(each, [-1]) for each in self._sliced if _is_constant(each)]
            self._samples = [each[:: tf.size(each) // _SAMPLES + 1] for each in flat]

    def in_session(self, session: Any) -> Take:
        produce, samples = session.make_callable(self._produced), session.run(self._samples)

        def take() -> List[Any]:
            while True:
                values = produce()
                order = np.argsort(values, kind="mergesort")
                source = self._source(values[order], samples)
                reading, indices = self.pipeline.open(source), np.empty(len(values), np.int64)
                indices[order] = np.arange(len(values))
                wanted = reading.wants(0, len(values))[indices]
                if wanted.any() or not len(values):
                    return [values[wanted], np.array([reading.first_tag], np.int64) + indices[wanted]]

        return take

    def _source(self, values: Any, samples: List[Any]) -> Source:
        parts = [values[:: len(values) // _SAMPLES + 1], *samples]
        name = content_key(b"%d" % len(values), *(repr(part.tolist()).encode() for part in parts))
        source = self.pipeline.table.source(self._site, name.encode())
        source.count, self._values[source] = len(values), values
        return source

    def _locate(self, source: Source, index: int) -> Origin:
        values = self._values[source]
        if values.dtype.kind in "OS":
            return Origin(texts=(values[index],), content=values[index])
        self._columns = self._columns or [constant_value(tensor) for tensor in self._sliced]
        row = int(values[index])
        known = [np.asarray(column)[row : row + 1] for column in self._columns if column is not None]
        return row_origin(row, known, bool(known) and len(known) == len(self._sliced))


def _is_constant(tensor: Any) -> bool:
    return all(op.type in ("Const", "Identity", "Cast", "Reshape", "Pack") for op in graphs.ops_before([tensor.op]))


class Fed(QueueSource):
    """The arrays of ``numpy_input_fn`` or ``pandas_input_fn``. Each session gets them from their start."""

    def __init__(self, enqueue: Any, feed: queues.ArrayFeed) -> None:
        self.tensors, self.feed = list(enqueue.inputs)[1:], feed
        self._give_vectors()

    def join(self, pipeline: Pipeline, shared: Dict[Any, Any]) -> None:
        self.pipeline, self._site = pipeline, pipeline.add_site(self._locate, Downstream())
        rows = range(0, self.feed.length, self.feed.length // _SAMPLES + 1)
        self._name = content_key(b"%d" % self.feed.length, *(self._locate(None, row).content or b"" for row in rows))

    def in_session(self, session: Any) -> Take:
        source, length = self.pipeline.table.source(self._site, self._name.encode()), self.feed.length
        source.count, next_rows, given = length, self.feed.from_start(), 0
        current: Tuple[int, Any] = (0, None)

        def take() -> List[Any]:
            nonlocal given, current
            while True:
                feed = next_rows()
                values = [feed[tensor] for tensor in self.tensors]
                counts = np.arange(given, given + len(values[0]), dtype=np.int64)
                given += len(counts)
                tags, wanted = [], []
                for run in np.split(counts, np.flatnonzero(counts[1:] % length == 0) + 1):
                    if run[0] % length == 0:
                        reading = self.pipeline.open(source)
                        current = reading.first_tag, reading.wants(0, length)
                    rows = (run + self.feed.start) % length
                    tags.append(rows + np.array([current[0]], np.int64))
                    wanted.append(current[1][rows])
                kept = np.concatenate(wanted)
                if kept.all():
                    return [*values, np.concatenate(tags)]
                if kept.any():
                    return [np.asarray(value)[kept] for value in [*values, np.concatenate(tags)]]

        return take

    def _locate(self, _: Optional[Source], index: int) -> Origin:
        row = self.feed.row(index)
        return row_origin(index, [np.asarray(row[tensor]) for tensor in self.tensors[1:]], True)
