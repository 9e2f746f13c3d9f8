"""``Dataset.from_generator``. It need not give its examples in the same order again, so they go by their content."""

import collections
import hashlib
import inspect
import threading
import time
import traceback
import zlib
from typing import Any, Callable, Counter, Deque, Dict, List, Optional, Sequence, Tuple

import google_crc32c
import numpy as np

from resilient_train._input.downstream import Downstream
from resilient_train._input.faults import Fault
from resilient_train._input.naming import NamedExample
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.provenance import UNKNOWN, Contents, Origin, Reading, Source
from resilient_train._input.rows import Rows
from resilient_train._ledger.budget import Streak
from resilient_train._text import describe_error
from resilient_train._tf import function_defs, tf
from resilient_train._tf.dataset_graph import Node
from resilient_train._tf.functions import Layout, py_call, with_py_funcs_wrapped
from resilient_train._tf.streams import INDEX, Stream

#: An example that waits in a buffer for longer has no name.
_REMEMBERED = 1 << 16
_HEAD_BYTES, _MAX_NAME_BYTES = 4096, 300
#: After so many examples of which none was trained on, a resumed generator is taken to give new ones.
_NEW_IN_A_ROW = 1000


class _Pass:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.taken = 0
        #: The examples that were trained on, and that it has yet to give again.
        self.expected = self.trained = int(np.count_nonzero(~reading.wanted))
        self.times: Counter[bytes] = collections.Counter()
        self.tags: Deque[int] = collections.deque(maxlen=1)
        self.indices = 0


class GeneratorSource:
    """An element that does not fit the declared types and shapes is skipped."""

    def __init__(self, pipeline: Pipeline, node: Node, below: Downstream) -> None:
        self._pipeline, self._context, self._node = pipeline, pipeline.context, node
        self._site = pipeline.add_site(self._locate, below.without_gaps())
        self._source = pipeline.table.source(self._site, b"generator")
        self._source.contents = self._contents = Contents()
        self._lock, self._streak = threading.Lock(), Streak()
        #: The passes that have been opened and have not begun, and those at work, by TensorFlow's number.
        self._waiting: List[_Pass] = []
        self._passes: Dict[int, _Pass] = {}
        self._last: Dict[int, _Pass] = {}
        self._recent: Dict[int, Origin] = collections.OrderedDict()

    def rows(self) -> Rows:
        function = function_defs.add(with_py_funcs_wrapped(self._node.definition("next_func"), self._wrapped))

        def one_pass() -> Stream:
            key, is_wanted = py_call(self._open, [], Layout.scalars(tf.int64, tf.bool))
            values = self._node.as_stream(next_func=function).only_if(is_wanted)
            return values.map(lambda *row: [*py_call(self._tag, [key], INDEX), *row])

        stream = Stream.later(one_pass)  # TensorFlow verifies the shapes that are declared.
        return Rows(stream, may_fail=True, shapes_may_differ=not stream.layout.is_fully_defined)

    def _open(self) -> List[Any]:
        current = _Pass(self._pipeline.open(self._source))
        key = current.reading.first_tag
        with self._lock:
            self._last[key] = current
            self._waiting += [current] if current.reading.rest_is_wanted else []
            if len(self._last) > 1024:
                del self._last[next(iter(self._last))]
        return [np.int64(key), np.bool_(current.reading.rest_is_wanted)]

    def _tag(self, key: int) -> Any:
        current = self._last.get(int(key))
        return np.int64(current.tags.pop() if current and current.tags else UNKNOWN)

    def _locate(self, source: Source, index: int) -> Origin:
        return self._recent.get(index, Origin())

    def _wrapped(self, take_next: Callable[..., Any]) -> Callable[..., Any]:
        def take(iterator: Any) -> Any:
            with self._lock:
                if int(iterator) not in self._passes:  # Of several that wait, it is not known which this is.
                    self._passes[int(iterator)] = self._waiting[0] if len(self._waiting) == 1 else _Pass(Reading(0))
                    self._waiting.clear()
            try:
                return self._next(self._passes[int(iterator)], lambda: take_next(iterator))
            except StopIteration:
                self._context.skips.read(0, -1)
                self._end(self._passes.pop(int(iterator)))
                raise

        return take

    def _next(self, current: _Pass, take_next: Callable[[], Any]) -> Any:
        skips = self._context.skips
        while True:
            current.taken += 1
            skips.read(0, 1)
            try:
                values = take_next()
            except (TypeError, ValueError) as error:
                if not _is_about_the_element(error):
                    raise
                name = "element {:,} of the generator".format(current.taken)
                example = NamedExample(name, [b"%d" % current.taken], [], {"index": current.taken - 1})
                fault = Fault.of_example(example, describe_error(error, 600), "source")
                site, in_a_row = self._pipeline.table.sites[self._site].guard, self._streak.add(skips.budget.read[0])
                skips.skip(fault, site, 0, None, error, False, in_a_row=in_a_row)
                continue
            index = self._index(
                current,
                Origin(index=current.taken - 1, texts=_names(values), content=_digest(values), goes_by_content=True),
            )
            if index is not None:
                current.tags.append(current.reading.first_tag + index)
                return values

    def _index(self, current: _Pass, origin: Origin) -> Optional[int]:
        """None for an example that was trained on. One that comes twice in a pass has two indices."""
        content, progress = origin.content or b"", self._pipeline.progress
        with self._lock:
            times = current.times[content]
            current.times[content] += not self._contents.is_full
            index = self._contents.index_of(hashlib.sha1(b"%s %d" % (content, times)).digest())
            current.indices = max(current.indices, index + 1)
            self._recent[index] = origin
            if len(self._recent) > _REMEMBERED:
                del self._recent[next(iter(self._recent))]
            if self._contents.is_full:
                progress.why_unknown = progress.why_unknown or "the generator gives too many different examples"
                current.times.clear()
        is_late = times > 0 and time.monotonic() > progress.resume.deadline
        is_new = current.taken == _NEW_IN_A_ROW and current.expected == current.trained
        if current.expected and (is_late or is_new):
            self._mismatch(never_ends=self._source.count < 0)
        if index < len(current.reading.wanted) and not (current.reading.wanted[index] or is_late):
            current.expected -= 1
            return None
        return index

    def _end(self, current: _Pass) -> None:
        if current.expected or self._pipeline.progress.resume.is_anew:
            self._mismatch(never_ends=False)
        self._source.count = current.indices

    def _mismatch(self, never_ends: bool) -> None:
        self._pipeline.progress.resume.on_mismatch("the generator does not give them again", False, never_ends)


def _names(values: Sequence[Any]) -> Tuple[bytes, ...]:
    texts = [item for value in map(np.asarray, values) if value.dtype.kind in "OS" for item in value.ravel()[:4]]
    return tuple(bytes(text) for text in texts[:4] if isinstance(text, bytes) and len(text) <= _MAX_NAME_BYTES)


def _digest(values: Sequence[Any]) -> bytes:
    parts = []
    for value in map(np.asarray, values):
        data = repr(value.tolist()).encode() if value.dtype == object and value.ndim else _bytes_of(value)
        parts.append(b"%x %x" % (google_crc32c.value(data), zlib.adler32(data[:_HEAD_BYTES], len(data))))
    return b" ".join(parts)


def _bytes_of(value: Any) -> bytes:
    if value.dtype != object:
        return value.tobytes()
    return value.item() if isinstance(value.item(), bytes) else repr(value.item()).encode()


def _is_about_the_element(error: BaseException) -> bool:
    """Whether TensorFlow has refused what the generator gave, as opposed to the generator having failed."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    in_generator = any(frame.f_code.co_flags & inspect.CO_GENERATOR for frame in frames)
    return not in_generator and str(error).startswith("`generator` yielded")
