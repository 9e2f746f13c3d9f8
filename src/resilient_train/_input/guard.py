"""Runs the user's functions so that a failure costs one input and is seen.

Each input goes alone through ``ignore_errors``. If nothing comes out, the handler gets the input. Errors from
further up never pass through ``ignore_errors``, so they are not swallowed.

That costs about 0.1 ms for each input. So where reading ahead is harmless, inputs go through in blocks, and only the
rest of a block after a failure goes one by one.
"""

import contextlib
import os
from typing import Any, Callable, List, NamedTuple, Sequence, Tuple

from resilient_train._files import LOCAL, is_url
from resilient_train._input.bad_examples import BadExampleHandler
from resilient_train._input.context import GuardSite, InputContext
from resilient_train._input.map_fn import Work, functions_of, run, window
from resilient_train._input.provenance import TAG_LENGTH, DatasetInfo, new_tag
from resilient_train._input.rerun import ExampleRerunner
from resilient_train._tf import tf
from resilient_train._tf.functions import py_call
from resilient_train._tf.streams import HAS_FAST_PATHS, INDEX, Counter, Stream, trace_stream
from resilient_train._tfrecord import RecordFile

_BLOCK_BYTES = 4 << 20
_MAX_BLOCK_BYTES = 32 << 20
_MAX_BLOCK_LENGTH = 256
_UNKNOWN_RECORD_BYTES = 256 << 10


class Segment(NamedTuple):
    """A stretch of a pipeline that one guard covers."""

    #: Its input, without tags.
    source: Stream
    spec: Any
    info: DatasetInfo
    work: Work


class Guard:
    def __init__(
        self, context: InputContext, segment: Segment, on_admit: Callable[[int], None] = lambda count: None
    ) -> None:
        self._segment = segment
        self._width = len(segment.source.layout.types)
        same_every_time = not any(function.order_matters for function in functions_of(segment.work))
        rerunner = ExampleRerunner(segment.work, segment.spec)
        self.handler = BadExampleHandler(context, GuardSite(context), rerunner, segment.info, same_every_time, on_admit)

    def stream(self, tagged: bool) -> Stream:
        """The results of the work on the good inputs; if ``tagged``, behind their tags."""
        info, work = self._segment.info, self._segment.work
        source = info.with_origin() if info.with_origin else self._segment.source
        numbered = INDEX.then(source.layout)
        rescue = trace_stream(lambda serial, *row: self._rescue(serial, row, tagged), numbered)

        def one(serial: Any, *row: Any) -> Stream:
            return self._attempt(row, tagged).then(Stream.single([serial, *row]).expand(rescue)).take(1)

        calls, length = window(work), _block_length(self._segment)
        if length > 1:
            slowly = trace_stream(one, numbered)
            blocks = source.batch(length).prefetch(1) if calls else source.batch(length)
            return blocks.flat_map(lambda *columns: self._block(columns, tagged, rescue, slowly))
        # Only a map takes StopIteration for the end, and parallel calls would not number the inputs in order.
        ends_on_stop = any(function.ends_on_stop for function in functions_of(work))
        if ends_on_stop or calls > 1:
            inputs = source.then_call(self.handler.forget_end) if ends_on_stop else source
            results = inputs.map(lambda *row: [self._admit(1), *row]).expand(trace_stream(one, numbered), calls)
        else:
            results = source.expand(trace_stream(lambda *row: one(self._admit(1), *row), source.layout))
        return results.prefetch(1) if calls else results

    def _admit(self, count: Any) -> Any:
        return py_call(self.handler.admit, [count], INDEX)[0]

    def _split(self, row: Sequence[Any], rank: int = 0) -> Tuple[List[Any], List[Any]]:
        if len(row) > self._width:
            return list(row[:TAG_LENGTH]), list(row[TAG_LENGTH:])
        return new_tag(row, self._segment.source.layout, rank), list(row)

    def _attempt(self, row: Sequence[Any], tagged: bool) -> Stream:
        element = row[-self._width :]
        result = run(self._segment.work, lambda part: Stream.single(element[part])).ignore_errors()
        return Stream.zip([Stream.single(self._split(row)[0]), result]) if tagged else result

    def _rescue(self, serial: Any, row: Sequence[Any], tagged: bool) -> Stream:
        self.handler.place.mark()
        tag, element = self._split(row)

        arguments = [serial, *tag, *self.handler.rerunner.arguments(element)]
        return Stream.generate(self.handler.verdicts, arguments, INDEX).flat_map(lambda _: self._attempt(row, tagged))

    def _block(self, columns: Sequence[Any], tagged: bool, rescue: Any, slowly: Any) -> Stream:
        count = tf.shape(columns[0], out_type=tf.int64)[0]
        first = self._admit(count)
        delivered = Counter()

        def none_missing(index: Any, *_: Any) -> Any:
            return delivered.add(tf.cast(tf.equal(index, delivered.read()), tf.int64)) > index

        def rest(_: Any) -> Stream:
            at = delivered.read()
            failed = Stream.single([first + at] + [column[at] for column in columns]).expand(rescue).take(1)
            others = [Stream.range(first + at + 1, first + count), Stream.slices([c[at + 1 :] for c in columns])]
            return failed.then(Stream.zip(others).expand(slowly, window(self._segment.work)))

        inputs = columns[-self._width :]
        results = run(self._segment.work, lambda part: Stream.slices(inputs[part]), in_block=True)
        tags = [Stream.slices(self._split(columns, rank=1)[0])] if tagged else []
        numbered = Stream.zip([Stream.range(0, count), *tags, results]).ignore_errors()
        fast = numbered.take_while(none_missing).map(lambda _, *row: row)
        return fast.then(Stream.range(0, 1).flat_map(rest)).take(count)


def _block_length(segment: Segment) -> int:
    """How many inputs go through together: enough to hide the cost of a block, few enough to hold in memory."""
    functions = functions_of(segment.work)
    types, shapes = segment.source.layout
    plain = tf.variant not in types and all(shape.is_fully_defined() for shape in shapes)
    if not (HAS_FAST_PATHS and segment.info.can_read_ahead and plain) or any(f.has_python for f in functions):
        return 1
    string_bytes = _record_bytes(segment.info) if segment.info.level else 1024
    size = sum(shape.num_elements() * (string_bytes if t == tf.string else t.size) for t, shape in zip(types, shapes))
    wanted = max(min(_BLOCK_BYTES // max(1, size), _MAX_BLOCK_LENGTH), 32 * max(f.parallel for f in functions))
    length = min(wanted, _MAX_BLOCK_BYTES // max(1, size))
    return length if length >= max(8, 4 * max(f.parallel for f in functions)) else 1


def _record_bytes(info: DatasetInfo) -> int:
    """The size of the first record, if a look at it is cheap."""
    for path in info.paths()[:1]:
        if not is_url(path) and os.path.isfile(path):
            with contextlib.suppress(OSError), RecordFile(LOCAL, path, _MAX_BLOCK_BYTES) as file:
                return file.stated_length(0) or _UNKNOWN_RECORD_BYTES
    return _UNKNOWN_RECORD_BYTES
