"""The exceptions of the user's ``py_func``s. TensorFlow keeps only their text, which does not tell a bug."""

import collections
from typing import Any, Deque, Optional, Sequence

from resilient_train._diagnosis import Phase, Symptom, Verdict, diagnose
from resilient_train._text import printable
from resilient_train._tf.functions import watch_py_funcs


class PythonErrors:
    """Args:
    graph: Keeps the watchers alive.
    nodes: Their Python functions are watched.
    ends_on_stop: Whether ``StopIteration`` is how those end the data.
    """

    def __init__(self, graph: Any, nodes: Sequence[Any], ends_on_stop: bool) -> None:
        #: The first exception that no second look can excuse.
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
