"""The records of one file, as a stream.

TensorFlow's own reader takes a local file as far as it is valid, and Python takes over at the exact byte where that
one stops.
"""

import itertools
import os
from typing import Any, Dict, Iterator, List

import numpy as np

from resilient_train._input.header_scanner import HeaderScanner
from resilient_train._input.reader import FileReader, NativeProgress
from resilient_train._tf import tf
from resilient_train._tf.functions import Layout, py_call
from resilient_train._tf.streams import HAS_FAST_PATHS, Counter, Stream, trace_stream
from resilient_train._tfrecord.framing import OVERHEAD

_MAX_OPEN_FILES = 16384


class RecordStream:
    """Its functions are traced once, for a dataset and for its twin."""

    def __init__(self, reader: FileReader) -> None:
        self._reader = reader
        self._scanners: Dict[int, HeaderScanner] = {}
        self._numbers = itertools.count()
        self._batches = trace_stream(self._batches_of, Layout.scalars(tf.string))

    def of(self, path: Any, tagged: bool) -> Stream:
        """Yields each intact record; if ``tagged``, behind the path and its offset."""
        batches = Stream.single([path]).expand(self._batches)
        if not tagged:
            return batches.map(lambda _, records: [records]).unbatch()
        return Stream.zip([Stream.single([path]).repeat(), batches.unbatch()])

    def _batches_of(self, path: Any) -> Stream:
        """Yields vectors of offsets and of records."""
        self._reader.place.mark()
        if not HAS_FAST_PATHS:
            return self._from_python([path])
        number, batch_size = py_call(self._start_scanner, [path], Layout.scalars(tf.int64, tf.int64))
        delivered, last_start, end = Counter(), Counter(), Counter()

        def with_offsets(records: Any) -> List[Any]:
            sizes = tf.cast(tf.strings.length(records), tf.int64) + OVERHEAD
            offsets = end.add(tf.reduce_sum(sizes)) - tf.cumsum(sizes, reverse=True)
            counts = [
                delivered.add(tf.size(records, out_type=tf.int64)),
                last_start.add(offsets[-1] - last_start.read()),
            ]
            with tf.control_dependencies(counts):
                return [tf.identity(offsets), records]

        # The turns also end the stream if the reader fails for ever, as it does on a file that has gone.
        turns = Stream.generate(self._turns, [number], Layout([tf.int64], [tf.TensorShape([None])])).unbatch()
        native = (
            Stream.native_records(path).batch(batch_size).paced_by(turns).ignore_errors().map_in_place(with_offsets)
        )
        return native.then(
            Stream.range(0, 1).flat_map(
                lambda _: self._from_python([path, number, delivered.read(), last_start.read()])
            )
        )

    def _start_scanner(self, path: bytes) -> List[Any]:
        number = next(self._numbers)
        scanner = self._scanners[number] = self._reader.scanner(os.fsdecode(path))
        self._scanners.pop(number - _MAX_OPEN_FILES, None)  # Of iterators that were dropped.
        return [np.int64(number), np.int64(scanner.batch_size)]

    def _turns(self, number: int) -> Iterator[List[Any]]:
        for count in self._scanners[number].strides(self._reader.admit):
            yield [np.zeros(count, np.int64)]

    def _from_python(self, arguments: List[Any]) -> Stream:
        def batches(path: bytes, number: int = -1, delivered: int = 0, last_start: int = 0) -> Iterator[List[Any]]:
            scanner = self._scanners.pop(number, None)
            cleared, batch_size = (scanner.cleared, scanner.batch_size) if scanner else (delivered, 1)
            progress = NativeProgress(int(delivered), int(last_start), int(cleared), batch_size)
            for batch in self._reader.batches(os.fsdecode(path), progress):
                records = np.empty(len(batch.records), object)
                records[:] = batch.records
                yield [np.array(batch.offsets, np.int64), records]

        return Stream.generate(batches, arguments, Layout([tf.int64, tf.string], [tf.TensorShape([None])] * 2))
