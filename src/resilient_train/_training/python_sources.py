"""Sees which of a step's Python functions keep a state, as a loader or a schedule does."""

import functools
import pickle
from typing import Any, Callable, Dict, List, Set, Tuple

from resilient_train._ledger import content_key
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.functions import wrap_py_funcs
from resilient_train._tf.step_graph import StepGraph


class PythonSources:
    """Of one graph. Each goes by the name of its op."""

    def __init__(self) -> None:
        self._watched: Set[str] = set()
        #: Digests of the arguments and of the result of its first call.
        self._first: Dict[str, Tuple[str, str]] = {}
        #: For each that has given two results for the same arguments: its first.
        self.with_state: Dict[str, str] = {}

    @classmethod
    def of(cls, graph: Any) -> "PythonSources":
        return attached_or_new(graph, cls)

    def watch(self, step: StepGraph) -> None:
        for op in (op for op in step.called_once if op.name not in self._watched):
            self._watched.add(op.name)
            wrap_py_funcs(step.graph, [op.node_def], functools.partial(self._noting, op.name))

    def begun_anew(self, earlier: Dict[str, str]) -> List[str]:
        """Those that have given what they gave first in an earlier launch. ``earlier`` is its ``with_state``."""
        return [name for name, (_, result) in sorted(self._first.items()) if earlier.get(name) == result]

    def _noting(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def py_func(*args: Any) -> Any:
            result = function(*args)
            if name not in self.with_state:
                given = _digest(args)
                if name not in self._first:
                    self._first[name] = given, _digest(result)
                elif given == self._first[name][0] and _digest(result) != self._first[name][1]:
                    self.with_state[name] = self._first[name][1]
            return result

        return py_func


def _digest(value: Any) -> str:
    try:
        return content_key(pickle.dumps(value))
    except (AttributeError, TypeError, ValueError, pickle.PicklingError):
        return ""
