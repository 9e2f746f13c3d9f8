"""Runs a failed example again, alone, and says why it fails."""

import threading
from typing import Any, List, Optional, Sequence

import numpy as np

from resilient_train._tf import calls, datasets, replay, tf
from resilient_train._tf.core import outermost_graph
from resilient_train._tf.functions import Function, Layout, py_call
from resilient_train._tf.streams import Stream
from resilient_train.data._python_errors import PythonErrors
from resilient_train.data._work import Work, functions_of, run


class SecondLook:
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
            copies, initializers = replay.copy_resources(self._by_copy)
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
        graph = replay.outside_cluster(graph)
        self._initializer, step, *initializers = [graph.as_graph_element(op.name) for op in ops]
        session, self._ended = replay.side_session(graph), True
        session.run(initializers)
        self._session, self._step = session, calls.runner(session, step)
