"""Runs a failed example again, alone, and says why it fails."""

import collections
import threading
from typing import Any, Callable, Deque, Iterable, List, Optional, Sequence

import numpy as np

from resilient_train._diagnosis import Phase, Symptom, Verdict, diagnose
from resilient_train._errors import DataError, instead_of
from resilient_train._input.map_fn import UserFunction
from resilient_train._text import printable
from resilient_train._tf import calls, function_defs, tf
from resilient_train._tf.captures import Captures, packed, unpacked
from resilient_train._tf.core import outermost_graph
from resilient_train._tf.functions import Layout, as_results, py_call, used_py_funcs, watch_py_funcs
from resilient_train._tf.streams import Stream

#: Gives the error of an element that must not be run.
KnownError = Callable[[Sequence[Any]], Optional[BaseException]]


class ExampleRerunner:
    """The graph for this is built at the first fault, so a healthy run never pays for it."""

    def __init__(self, functions: Sequence[UserFunction], inputs: Layout, known_error: KnownError) -> None:
        self._functions, self._inputs, self._known_error = functions, inputs, known_error
        self.captures = Captures([tensor for function in functions for tensor in function.captures])
        self._packed = Layout([], [])
        self._lock = threading.Lock()
        self._session: Any = None
        self._values: Sequence[Any] = ()
        self._captured: Optional[List[Any]] = None
        nodes = [node for function in functions for node in function.nodes]
        self._library = function_defs.called_by(nodes)
        self.reads_files = any(node.op == "ReadFile" for node in nodes)
        results = [name for function in functions for name in function.definition.ret.values()]
        self.python = PythonErrors(
            outermost_graph(), nodes, results, any(function.ends_on_stop for function in functions)
        )

    def arguments(self, element: Sequence[Any]) -> List[Any]:
        """The tensors whose values ``error_for`` needs: the element's, then the captured ones."""
        tensors = [packed(tensor) for tensor in element]
        self._packed = Layout([tensor.dtype for tensor in tensors], [tf.TensorShape(None)] * len(tensors))
        return tensors + self.captures.exported()

    def element_of(self, values: Sequence[Any]) -> Sequence[Any]:
        return values[: len(self._inputs.types)]

    def error_for(self, values: Sequence[Any]) -> Optional[BaseException]:
        """What the functions raise for these values. For a ``py_func``, that is its own exception."""
        known = self._known_error(self.element_of(values))
        if known:
            return known
        with self._lock:
            self._values = values
            if self._session is None:
                self._build()
            captured = values[len(self._inputs.types) :]
            if self._captured is None or not all(map(np.array_equal, captured, self._captured)):
                self._captured = list(captured)
                self._open()
            error = calls.error_of(self._step)
            self._values = ()
            if isinstance(error, tf.errors.OutOfRangeError):
                self._captured = None
        return self.python.behind(error)

    def _build(self) -> None:
        count = len(self._inputs.types)

        def element(_: Any) -> List[Any]:
            values = py_call(lambda: as_results(self._values[:count]), [], self._packed)
            return [unpacked(value, dtype) for value, dtype in zip(values, self._inputs.types)]

        with tf.Graph().as_default() as self._graph:
            function_defs.import_functions(self._library)
            layout = self.captures.layout
            exported = py_call(lambda: as_results(self._values[count:]), [], layout) if layout.types else []
            captures = iter(self.captures.imported(exported))
            stream = Stream.range(0).map(element)
            for function in self._functions:
                copy = function_defs.without_devices(function.definition)
                stream = function._replace(definition=copy, captures=[next(captures) for _ in function.captures]).on(
                    stream, 0, unseeded=True
                )
            self._initializer, self._next = calls.iterate(stream.map(lambda *_: [0]))

    def _open(self) -> None:
        if self._session is not None:  # A table is filled once in a session.
            self._session.close()
        self._session = calls.side_session(self._graph)
        self._session.run(self._initializer)  # It takes seconds for a large function.
        self._step = calls.runner(self._session, self._next[0].op)


class PythonErrors:
    """Args:
    graph: Keeps the watchers alive.
    nodes: Their Python functions are watched.
    results: The tensors of theirs that are used further on.
    ends_on_stop: Whether ``StopIteration`` is how those end the data.
    """

    def __init__(self, graph: Any, nodes: Sequence[Any], results: Iterable[str], ends_on_stop: bool) -> None:
        #: The first exception that no retry can excuse.
        self.bug: Optional[BaseException] = None
        self._raised: Deque[BaseException] = collections.deque(maxlen=32)
        self._ends_on_stop = ends_on_stop
        self.used = used_py_funcs(nodes, results)
        watch_py_funcs(graph, nodes, self._on_error)

    def take_stop_iteration(self) -> bool:
        """Whether a function has raised ``StopIteration`` since the last call."""
        stopped = any(isinstance(error, StopIteration) for error in list(self._raised))
        if stopped:
            self._raised.clear()
        return stopped

    def behind(self, error: Optional[BaseException]) -> Optional[BaseException]:
        """The exception that TensorFlow's error quotes, or else that error."""
        return next((raised for raised in reversed(list(self._raised)) if is_quoted(raised, error)), error)

    def _on_error(self, error: BaseException) -> None:
        self._raised.append(error)
        ends = self._ends_on_stop and isinstance(error, StopIteration)
        if isinstance(error, StopIteration) and not ends:
            message = (
                "A py_func has raised StopIteration, which this kind of map does not take for the end of the data."
            )
            cause = tf.errors.InvalidArgumentError(None, None, message)
            self.bug = self.bug or instead_of(DataError(message + " Use from_generator, or end it with take."), cause)
        elif not ends and diagnose(Symptom.of(error, Phase.EXAMPLE)).verdict is Verdict.STOP:
            self.bug = self.bug or error


def is_quoted(raised: BaseException, error: Optional[BaseException]) -> bool:
    """Whether ``error`` is what TensorFlow has made of an exception in a ``py_func``."""
    text = getattr(error, "message", "")
    return type(raised).__name__ in text and printable(str(raised).strip().partition("\n")[0][:80]) in printable(
        text, len(text)
    )
