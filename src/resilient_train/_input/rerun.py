"""Runs a failed example again, alone, and says why it fails."""

import collections
import threading
from typing import Any, Deque, List, Optional, Sequence

import numpy as np

from resilient_train._diagnosis import Phase, Symptom, Verdict, diagnose
from resilient_train._input.map_fn import Work, functions_of, run
from resilient_train._text import printable
from resilient_train._tf import calls, datasets, tf
from resilient_train._tf.core import outermost_graph
from resilient_train._tf.functions import Function, Layout, py_call, watch_py_funcs
from resilient_train._tf.streams import Stream


class ExampleRerunner:
    """The graph for this is built at the first fault, so a healthy run never pays for it."""

    def __init__(self, work: Work, spec: Any) -> None:
        self._work = work
        self._spec = spec
        captures = [tensor for user in functions_of(work) for tensor in user.function.captures]
        self._by_value = [tensor for tensor in captures if datasets.fits_py_func(tensor)]
        self._by_copy = [tensor for tensor in captures if not datasets.fits_py_func(tensor)]
        self._layout = Layout([], [])
        self._lock = threading.Lock()
        self._session: Any = None
        self._values: Sequence[Any] = ()
        self._captured: List[Any] = []
        self._ended = True
        users = functions_of(work)
        nodes = [node for user in users for node in user.nodes]
        self.reads_files = any(node.op == "ReadFile" for node in nodes)
        self.python = PythonErrors(outermost_graph(), nodes, any(user.ends_on_stop for user in users))

    def arguments(self, element: Sequence[Any]) -> List[Any]:
        """The tensors whose values ``error_for`` needs: the element's, then the captured ones."""
        tensors = datasets.densify(self._spec, element) + [tf.identity(tensor) for tensor in self._by_value]
        self._layout = Layout.of(tensors)
        return tensors

    def element_of(self, values: Sequence[Any]) -> Sequence[Any]:
        return values[: len(values) - len(self._by_value)]

    def error_for(self, values: Sequence[Any]) -> Optional[BaseException]:
        """What the work raises for these values. For a ``py_func``, that is its own exception."""
        with self._lock:
            self._values = values
            if self._session is None:
                self._build()
            captured = values[len(self.element_of(values)) :]
            if self._ended or not all(map(np.array_equal, captured, self._captured)):
                self._captured = [np.array(value) for value in captured]
                self._session.run(self._initializer)  # It takes seconds for a large function.
            error = calls.error_of(self._step)
            self._values, self._ended = (), isinstance(error, tf.errors.OutOfRangeError)
        return self.python.behind(error)

    def _build(self) -> None:
        count = len(self._layout.types) - len(self._by_value)
        with tf.Graph().as_default() as graph:
            copies, initializers = calls.copy_resources(self._by_copy)
            values = py_call(lambda: list(self._values[count:]), [], self._layout.part(count)) if self._by_value else []
            stand_ins = {id(old): new for old, new in zip(self._by_copy + self._by_value, copies + values)}

            def bind(function: Function) -> Function:
                return function._replace(captures=[stand_ins[id(tensor)] for tensor in function.captures])

            def element(part: slice) -> List[Any]:
                dense = py_call(lambda: list(self._values[:count]), [], self._layout.part(0, count))
                return datasets.undensify(self._spec, dense)[part]

            results = run(self._work, lambda part: Stream.range(0, 1).repeat().map(lambda _: element(part)), bind=bind)
            nothing = results.map(lambda *_: [0])
            iterator = datasets.lazy_iterator(datasets.flat_dataset(nothing))
            ops = [iterator.initializer, tf.group(*iterator.get_next()), *initializers]
        graph = calls.outside_cluster(graph)
        self._initializer, step, *initializers = [graph.as_graph_element(op.name) for op in ops]
        session, self._ended = calls.side_session(graph), True
        session.run(initializers)
        self._session, self._step = session, calls.runner(session, step)


class PythonErrors:
    """Args:
    graph: Keeps the watchers alive.
    nodes: Their Python functions are watched.
    ends_on_stop: Whether ``StopIteration`` is how those end the data.
    """

    def __init__(self, graph: Any, nodes: Sequence[Any], ends_on_stop: bool) -> None:
        #: The first exception that no retry can excuse.
        self.bug: Optional[BaseException] = None
        self._raised: Deque[BaseException] = collections.deque(maxlen=32)
        self._ends_on_stop = ends_on_stop
        watch_py_funcs(graph, nodes, self._on_error)

    def take_stop_iteration(self) -> bool:
        """Whether a function has raised ``StopIteration`` since the last call."""
        stopped = any(isinstance(error, StopIteration) for error in list(self._raised))
        if stopped:
            self._raised.clear()
        return stopped

    def behind(self, error: Optional[BaseException]) -> Optional[BaseException]:
        """The exception that TensorFlow's error quotes, or else that error."""
        text = getattr(error, "message", "")
        for raised in reversed(list(self._raised)):
            if type(raised).__name__ in text and printable(str(raised).partition("\n")[0][:80]) in text:
                return raised
        return error

    def _on_error(self, error: BaseException) -> None:
        self._raised.append(error)
        ends = self._ends_on_stop and isinstance(error, StopIteration)
        if not ends and diagnose(Symptom.of(error, Phase.EXAMPLE)).verdict is Verdict.STOP:
            self.bug = self.bug or error
