"""The records of one file, as a stream.

Python reads a file the first time. A file that proved sound then goes through TensorFlow's own reader, and Python
takes over at the exact byte if that one stops short.
"""

import os
from typing import Any, Iterator, List

import numpy as np

from resilient_train._records.framing import OVERHEAD
from resilient_train._tf import tf
from resilient_train._tf.functions import Layout, py_call
from resilient_train._tf.streams import HAS_FAST_PATHS, Counter, Stream, trace_stream
from resilient_train.data._files import FileReader

_NATIVE_BATCH_BYTES = 1 << 20
_NATIVE_BATCH_RECORDS = 2048


class RecordStream:
    """Its functions are traced once, for a dataset and for its twin."""

    def __init__(self, reader: FileReader) -> None:
        self._batches = trace_stream(lambda path: _batches(reader, path), Layout.scalars(tf.string))

    def of(self, path: Any, tagged: bool) -> Stream:
        """Yields each intact record; if ``tagged``, behind the path and its offset."""
        batches = Stream.single([path]).expand(self._batches)
        if not tagged:
            return batches.flat_map(lambda _, records: Stream.slices([records]))
        return Stream.zip([Stream.single([path]).repeat(), batches.flat_map(lambda *columns: Stream.slices(columns))])


def _batches(reader: FileReader, path: Any) -> Stream:
    """Yields vectors of offsets and of records."""
    reader.place.mark()

    def from_python(offset: Any, records_before: Any) -> Stream:
        def batches(name: bytes, start: int, before: int) -> Iterator[List[Any]]:
            for batch in reader.batches(os.fsdecode(name), int(start), int(before)):
                records = np.empty(len(batch.records), object)
                records[:] = batch.records
                yield [np.array(batch.offsets, np.int64), records]

        layout = Layout([tf.int64, tf.string], [tf.TensorShape([None])] * 2)
        return Stream.generate(batches, [path, offset, records_before], layout)

    if not HAS_FAST_PATHS:
        return from_python(tf.constant(0, tf.int64), tf.constant(0, tf.int64))
    position, delivered = Counter(), Counter()
    rest = Stream.range(0, 1).flat_map(lambda _: from_python(position.read(), delivered.read()))
    return _from_tensorflow(reader, path, position, delivered).then(rest)


def _from_tensorflow(reader: FileReader, path: Any, position: Counter, delivered: Counter) -> Stream:
    def plan(name: bytes) -> List[Any]:
        count, size = reader.sound_records(os.fsdecode(name))
        batch_size = min(max(1, _NATIVE_BATCH_BYTES * count // max(1, size)), _NATIVE_BATCH_RECORDS)
        return [np.int64(batch_size), np.int64(-(-count // batch_size))]

    def with_offsets(_: Any, records: Any) -> List[Any]:
        sizes = tf.cast(tf.strings.length(records), tf.int64) + OVERHEAD
        with tf.control_dependencies([delivered.add(tf.size(records, out_type=tf.int64))]):
            end = position.add(tf.reduce_sum(sizes))
        return [end - tf.cumsum(sizes, reverse=True), records]

    batch_size, batch_count = py_call(plan, [path], Layout.scalars(tf.int64, tf.int64))
    # The range ends the stream even if the reader fails for ever, as it does on a file that has gone.
    batches = Stream.zip([Stream.range(0, batch_count), Stream.native_records(path).batch(batch_size)])
    return batches.ignore_errors().map(with_offsets)
