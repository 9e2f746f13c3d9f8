"""Runs a failed example again, alone, and says why it fails."""

import collections
import threading
from typing import Any, Deque, List, Optional, Sequence

from resilient_train._diagnosis import Phase, Symptom, Verdict, diagnose
from resilient_train._text import printable
from resilient_train._tf import datasets, replay, tf
from resilient_train._tf.functions import Function, Layout, py_call, watch_py_funcs
from resilient_train._tf.streams import Stream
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
        self._raised: Deque[BaseException] = collections.deque(maxlen=32)
        #: The first exception from a ``py_func`` that no second look can excuse.
        self.bug: Optional[BaseException] = None
        for user in functions_of(work):
            watch_py_funcs(user.nodes, self._on_python_error)

    def arguments(self, element: Sequence[Any]) -> List[Any]:
        """The tensors whose values ``error_for`` needs: the element's, then the captured ones."""
        tensors = datasets.densify(self._spec, element) + [tf.identity(tensor) for tensor in self._by_value]
        self._layout = Layout.of(tensors)
        return tensors

    def element_of(self, values: Sequence[Any]) -> Sequence[Any]:
        return values[: len(values) - len(self._by_value)]

    def take_stop_iteration(self) -> bool:
        """Whether a ``py_func`` has raised ``StopIteration`` since the last call."""
        stops = [error for error in list(self._raised) if isinstance(error, StopIteration)]
        if stops:
            self._raised.clear()
        return bool(stops)

    def error_for(self, values: Sequence[Any]) -> Optional[BaseException]:
        """What the work raises for these values. For a ``py_func``, that is its own exception."""
        with self._lock:
            self._values = values
            if self._session is None:
                self._build()
            if self._by_value or self._ended:
                self._session.run(self._initializer)
            error = replay.error_of(self._session, self._step)
            self._values, self._ended = (), isinstance(error, tf.errors.OutOfRangeError)
        if error is None:
            return None
        text = getattr(error, "message", "")
        for raised in reversed(list(self._raised)):
            if type(raised).__name__ in text and printable(str(raised).partition("\n")[0][:80]) in text:
                return raised
        return error

    def _on_python_error(self, error: BaseException) -> None:
        self._raised.append(error)
        ends = isinstance(error, StopIteration) and any(user.ends_on_stop for user in functions_of(self._work))
        if not ends and diagnose(Symptom.of(error, Phase.EXAMPLE)).verdict is Verdict.STOP:
            self.bug = self.bug or error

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
            iterator = datasets.initializable_iterator(datasets.flat_dataset(nothing))
            self._initializer, self._step, self._ended = iterator.initializer, tf.group(*iterator.get_next()), True
            session = replay.side_session(graph)
            session.run(initializers)
        self._session = session
