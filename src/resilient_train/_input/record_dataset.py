"""The records of one file, as rows.

TensorFlow's own reader takes a local file as far as it is valid, and Python takes over at the exact byte where that
one stops. Python also reads a file of which some records are to be left out, since it can seek.
"""

import functools
from typing import Any, Iterator, List, NamedTuple, Optional

import numpy as np

from resilient_train._input.downstream import Downstream
from resilient_train._input.header_scanner import HeaderScanner
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.provenance import Reading, Source, TagForm
from resilient_train._input.reader import FileReader, NativeProgress, record_origin
from resilient_train._input.states import States
from resilient_train._tf import tf
from resilient_train._tf.functions import Layout, after, py_call
from resilient_train._tf.streams import HAS_FAST_PATHS, Counter, Stream, int64
from resilient_train._tfrecord.framing import OVERHEAD

_MAX_OPEN_FILES = 16384
_GAPS_AT_ONCE = 4096
_BATCHES_AHEAD = 2
#: Python reads on after so many. It bounds the errors of a cancelled iterator; see ``Stream.turns``.
_MAX_STRIDES = 1 << 16


class _OpenFile(NamedTuple):
    source: Source
    reading: Reading
    #: None where TensorFlow's own reader is not used.
    scanner: Optional[HeaderScanner]


class RecordStream:
    """For one ``TFRecordDataset`` op."""

    def __init__(self, pipeline: Pipeline, below: Downstream) -> None:
        self._pipeline, self._context, self._holds = pipeline, pipeline.context, bool(below.held)
        self._site = pipeline.add_site(functools.partial(record_origin, self._context), below)
        self._is_counted = below.is_counted
        self._reader = FileReader(self._context, pipeline.table.sites[self._site].guard)
        # Inside a function, many files may be open at once, and each would have a thread and a buffer.
        self._reads_ahead = not (below.is_nested or below.ends_early)
        self._files: States[_OpenFile] = States(_MAX_OPEN_FILES)

    def of(self, path: Any) -> Stream:
        """For the body of a function."""
        number, first_tag, batch_size = py_call(self._open, [path], Layout.scalars(tf.int64, tf.int64, tf.int64))
        if not HAS_FAST_PATHS:
            return self._from_python(number, int64(0), int64(0)).unbatch()
        delivered, last_start, end = Counter(), Counter(), Counter()

        def with_tags(records: Any) -> List[Any]:
            sizes = int64(tf.strings.length(records)) + OVERHEAD
            count = tf.size(records, out_type=tf.int64)
            moved = last_start.add(end.add(tf.reduce_sum(sizes)) - sizes[-1] - last_start.read())
            last = first_tag + delivered.add(count)
            return [*after([moved], [tf.range(last - count, last)]), records, *[tf.fill([count], True)] * self._holds]

        # The turns also end the stream if the reader fails for ever, as it does on a file that has gone.
        turns = Stream.generate(self._turns, [number], Layout([tf.int64], [tf.TensorShape([None])]))
        turns = Stream.zip([Stream.range(0, _MAX_STRIDES), turns]).map(lambda _, stride: [stride]).unbatch()
        native = Stream.choose(turns, [Stream.native_records(path).batch(batch_size)]).ignore_errors()
        native = native.prefetch(_BATCHES_AHEAD) if self._reads_ahead else native
        rest = Stream.later(lambda: self._from_python(number, delivered.read(), last_start.read()))
        return native.map_in_place(with_tags).as_layout(rest.layout).then(rest).unbatch()

    def _open(self, path: bytes) -> List[Any]:
        source, reading = self._pipeline.open_file(self._site, path)
        scanner = None
        if HAS_FAST_PATHS and reading.wants_all:
            scanner = HeaderScanner(source.name, self._context.policy.max_record_bytes, source.offsets)
        self._context.skips.open_file(source.name)
        number = self._files.add(_OpenFile(source, reading, scanner))
        return [np.int64(value) for value in (number, reading.first_tag, scanner.batch_size if scanner else 1)]

    def _turns(self, number: int) -> Iterator[List[Any]]:
        scanner = self._files[number].scanner
        for count in scanner.strides(functools.partial(self._context.skips.read, 0)) if scanner else ():
            yield [np.zeros(count, np.int64)]

    def _from_python(self, *arguments: Any) -> Stream:
        types = [tf.int64, tf.string] + [tf.bool] * self._holds
        return Stream.generate(self._batches, arguments, Layout(types, [tf.TensorShape([None])] * len(types)))

    def _batches(self, number: int, delivered: int, last_start: int) -> Iterator[List[Any]]:
        source, reading, scanner = self._files.pop(number)
        if reading.is_skipped:
            return
        if scanner:
            index, progress = (
                int(delivered),
                NativeProgress(int(delivered), int(last_start), scanner.cleared, scanner.batch_size),
            )
            for wrong in [known for known in list(source.offsets) if known > index]:
                del source.offsets[wrong]  # Past damage, a length may have misled the scanner.
        else:
            is_over = not reading.rest_is_wanted and source.count >= 0
            index, offset = (source.count, 0) if is_over else source.known_offset(reading.first_wanted)
            for start in range(0, index * self._holds, _GAPS_AT_ONCE):
                yield from self._rows(reading, start, [b""] * min(_GAPS_AT_ONCE, index - start), False)
            if is_over:
                return
            progress = NativeProgress(last_start=offset)
        for batch in self._reader.batches(source.name, progress):
            if batch:
                source.offsets[index] = batch.offsets[0]
            elif self._is_counted:
                self._pipeline.drop(TagForm(), reading.first_tag + index)
            yield from self._rows(reading, index, batch.records if batch else [b""], bool(batch))
            index += len(batch.records) if batch else 1
        source.count = index

    def _rows(self, reading: Reading, start: int, records: List[bytes], are_real: bool) -> Iterator[List[Any]]:
        first = reading.first_tag + start  # Adding it to an array would give a type that TensorFlow 1.12 refuses.
        tags, values = np.arange(first, first + len(records), dtype=np.int64), np.empty(len(records), object)
        values[:] = records
        wanted = reading.wants(start, len(records)) & are_real
        if self._holds:
            values[~wanted] = b""
            yield [tags, values, wanted]
        elif wanted.any():
            yield [tags[wanted], values[wanted]]
