"""Sees which of a step's Python functions keep a state, as a loader or a schedule does."""

import functools
import pickle
from typing import Any, Callable, Dict, List, Set

from resilient_train._checkpoints.weights import is_finite
from resilient_train._ledger import content_key
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.functions import py_funcs, wrap_py_funcs
from resilient_train._tf.run_calls import leaves
from resilient_train._tf.step_graph import StepGraph

#: One result that is unlike the first may be a passing fault. So many in a row are a state.
_CHANGES = 2


class _Calls:
    """Of one function. Its first call's arguments and result are digests."""

    def __init__(self, arguments: str, result: str) -> None:
        self.arguments, self.result = arguments, result
        self.count, self.changes = 1, 0


class PythonSources:
    """Of one graph: the functions whose results go into the variables. Each goes by the name of its op."""

    def __init__(self) -> None:
        self._seen: Set[StepGraph] = set()
        self._watched: Set[str] = set()
        self._calls: Dict[str, _Calls] = {}
        #: For each that has given other results for the same arguments: the digest of its first.
        self.with_state: Dict[str, str] = {}

    @classmethod
    def of(cls, graph: Any) -> "PythonSources":
        return attached_or_new(graph, cls)

    def watch(self, step: StepGraph) -> None:
        if step in self._seen:
            return
        self._seen.add(step)
        for op in step.called_once:
            if op.name not in self._watched and step.reaches_variables(op):
                self._watched.add(op.name)
                wrap_py_funcs(step.graph, py_funcs([op.node_def]), functools.partial(self._noting, op.name))

    def is_steady(self, name: str) -> bool:
        """Whether it has been called often enough to show a state, and has shown none."""
        return name in self._calls and self._calls[name].count > _CHANGES and name not in self.with_state

    def begun_anew(self, earlier: Dict[str, str]) -> List[str]:
        """Those that have given what they gave first in an earlier launch. ``earlier`` is its ``with_state``."""
        return [name for name, calls in sorted(self._calls.items()) if earlier.get(name) == calls.result]

    def _noting(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def py_func(*args: Any) -> Any:
            result = function(*args)
            if name not in self.with_state and all(map(is_finite, leaves(result))):
                self._note(name, _digest(args), result)
            return result

        return py_func

    def _note(self, name: str, arguments: str, result: Any) -> None:
        calls = self._calls.get(name)
        if calls is None:
            self._calls[name] = _Calls(arguments, _digest(result))
            return
        calls.count += 1
        if arguments == calls.arguments:
            calls.changes = 0 if _digest(result) == calls.result else calls.changes + 1
        if calls.changes == _CHANGES:
            self.with_state[name] = calls.result


def _digest(value: Any) -> str:
    try:
        return content_key(pickle.dumps(value))
    except (AttributeError, TypeError, ValueError, pickle.PicklingError):
        return ""
