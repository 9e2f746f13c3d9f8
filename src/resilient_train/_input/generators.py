"""``Dataset.from_generator``. It need not give its examples in the same order again, so they go by their content."""

import collections
import inspect
import threading
import traceback
import zlib
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import google_crc32c
import numpy as np

from resilient_train._input.context import Fault
from resilient_train._input.downstream import Downstream
from resilient_train._input.naming import NamedExample
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.provenance import MAX_INDEX, UNKNOWN, Origin, Source
from resilient_train._input.rows import Rows
from resilient_train._ledger.budget import Streak
from resilient_train._text import describe_error
from resilient_train._tf import function_defs
from resilient_train._tf.dataset_graph import Node
from resilient_train._tf.functions import py_call, with_py_funcs_wrapped
from resilient_train._tf.streams import INDEX, Stream, int64

#: An example that waits in a buffer for longer can be named, but not left out.
_REMEMBERED = 1 << 16
_HEAD_BYTES, _MAX_NAME_BYTES = 4096, 300


class _Pass:
    def __init__(self, number: Optional[int]) -> None:
        #: None if it is not known which tags its examples have.
        self.number = number
        self.taken = self.given = 0


class GeneratorSource:
    """An element that does not fit the declared types and shapes is skipped, and so is one that has been blamed."""

    def __init__(self, pipeline: Pipeline, node: Node, below: Downstream) -> None:
        self._pipeline, self._context, self._node = pipeline, pipeline.context, node
        self._site = pipeline.add_site(self._locate, below.without_placeholders())
        pipeline.cannot_follow("a generator need not give the same examples again")
        self._lock, self._streak, self._opened = threading.Lock(), Streak(), 0
        #: The passes that have been given their tags and have not begun, and those at work, by TensorFlow's number.
        self._waiting: List[int] = []
        self._passes: Dict[int, _Pass] = {}
        #: By pass and by the index in a tag: where it came among all that the generator gave, and a digest.
        self._recent: Dict[Tuple[int, int], Origin] = collections.OrderedDict()
        self._sources: Dict[Source, int] = {}

    def rows(self) -> Rows:
        function = function_defs.add(with_py_funcs_wrapped(self._node.definition("next_func"), self._wrapped))

        def one_pass() -> Stream:
            (first,) = py_call(self._open, [], INDEX)
            tags = Stream.numbers(first, MAX_INDEX).then(Stream.constant(int64(UNKNOWN)))
            return Stream.zip([tags, self._node.as_stream(next_func=function)])

        stream = Stream.later(one_pass)  # TensorFlow verifies the shapes that are declared.
        return Rows(stream, may_fail=True, shapes_may_differ=not stream.layout.is_fully_defined)

    def _open(self) -> Any:
        """An index means another example in each pass, so the passes take turns among many sources."""
        with self._lock:
            self._opened += 1
            source = self._pipeline.source(self._site, b"generator %d" % (self._opened % 1024))
            source.goes_by_content, self._sources[source] = True, self._opened
            self._waiting.append(self._opened)
            return np.int64(source.first_tag(0))

    def _locate(self, source: Source, index: int) -> Origin:
        return self._recent.get((self._sources[source], index), Origin(index=index))

    def _wrapped(self, take_next: Callable[..., Any]) -> Callable[..., Any]:
        def take(iterator: Any) -> Any:
            with self._lock:
                if int(iterator) not in self._passes:
                    self._passes[int(iterator)] = _Pass(self._waiting[0] if len(self._waiting) == 1 else None)
                    self._waiting.clear()
            try:
                return self._next(self._passes[int(iterator)], lambda: take_next(iterator))
            except StopIteration:
                self._context.read(0, -1)
                del self._passes[int(iterator)]
                raise

        return take

    def _next(self, current: _Pass, take_next: Callable[[], Any]) -> Any:
        context, site = self._context, self._pipeline.site_of(self._site)
        while True:
            current.taken += 1
            context.read(0, 1)
            try:
                values = take_next()
            except (TypeError, ValueError) as error:
                if not _is_about_the_element(error):
                    raise
                name = "element {:,} of the generator".format(current.taken)
                example = NamedExample(name, [b"%d" % current.taken], [], {"index": current.taken - 1})
                fault = Fault.of_example(example, describe_error(error, 600), "source")
                context.skip(fault, site, 0, None, error, False, in_a_row=self._streak.add(context.budget.read[0]))
                continue
            origin = Origin(index=current.taken - 1, texts=_names(values), content=_digest(values))
            if context.left_out.meet_content(origin, site):
                continue
            with self._lock:
                if current.number is not None:
                    self._recent[current.number, current.given] = origin
                if len(self._recent) > _REMEMBERED:
                    del self._recent[next(iter(self._recent))]
            current.given += 1
            return values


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
