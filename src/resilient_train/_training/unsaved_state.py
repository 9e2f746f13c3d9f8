"""What training depends on and no checkpoint holds: the counters of the script's hooks, and small local variables."""

import collections
import contextlib
from typing import Any, Dict, Iterator, List, Sequence, Tuple

import numpy as np

from resilient_train._frames import is_own
from resilient_train._tf import sessions, tf
from resilient_train._tf.effects import Variables

#: For each hook its fields, and under ``_LOCAL`` the variables.
Snapshot = Dict[str, Dict[str, Any]]
_LOCAL = "local variables"
_MAX_ELEMENTS = 1024


class UnsavedState:
    """Of one session. It is stored with the input's position, and set back when that is resumed."""

    def __init__(self) -> None:
        self.hooks: Sequence[Any] = ()
        #: At the first step.
        self.first: Snapshot = {}

    def snapshot(self, session: Any) -> Snapshot:
        found = {
            name: {key: _plain(value) for key, value in dict(vars(hook)).items()} for name, hook in self._own_hooks()
        }
        variables = _local_variables(session.graph)
        if variables:
            with sessions.unobserved(), contextlib.suppress(tf.errors.FailedPreconditionError):
                values = session.run({each.op.name: each for each in variables})
                found[_LOCAL] = {name: np.asarray(value).tolist() for name, value in values.items()}
        return found

    def set_back(self, session: Any, first: Snapshot, then: Snapshot, is_same_process: bool) -> None:
        """What had changed since the ``first`` step gets the value that it had ``then``.

        A hook is left alone unless numbers are all that differs, and a number if the script now starts it elsewhere.
        """
        now = self.first = self.snapshot(session)

        def lost(owner: str) -> Dict[str, Any]:
            start, current = first.get(owner, {}), now[owner]
            changed = {key: value for key, value in then.get(owner, {}).items() if value != start.get(key)}
            return {
                key: value for key, value in changed.items() if is_same_process or current.get(key) == start.get(key)
            }

        for name, hook in self._own_hooks():
            if _others(then.get(name, {})) == _others(now[name]):
                vars(hook).update({key: value for key, value in lost(name).items() if not isinstance(value, str)})
        values = lost(_LOCAL) if _LOCAL in now else {}
        for variable in _local_variables(session.graph):
            value = values.get(variable.op.name)
            if value is not None and variable.shape.as_list() == list(np.shape(value)):
                with sessions.unobserved():
                    session.run(variable.initializer, {variable.initializer.inputs[1]: value})

    def _own_hooks(self) -> Iterator[Tuple[str, Any]]:
        own = [hook for hook in self.hooks if is_own(type(hook)) and hasattr(hook, "__dict__")]
        return (("{} {}".format(type(hook).__name__, at), hook) for at, hook in enumerate(own))


def _plain(value: Any) -> Any:
    """A number or None as it is. Of anything else, a text that tells its kind and its length."""
    kind = type(value)
    if value is None or kind in (int, float):
        return value
    if issubclass(kind, (np.integer, np.floating)):
        return value.item()
    return "{} {}".format(kind.__name__, len(value) if kind in (list, dict, set, collections.deque) else "")


def _others(fields: Dict[str, Any]) -> Dict[str, str]:
    return {key: value for key, value in fields.items() if isinstance(value, str)}


def _local_variables(graph: Any) -> List[Any]:
    """Those whose values go into the updates of the weights."""

    def is_small(variable: Any) -> bool:
        dtype, count = variable.dtype.base_dtype, variable.shape.num_elements()
        return (dtype.is_floating or dtype.is_integer) and count is not None and count <= _MAX_ELEMENTS

    local = [each for each in graph.get_collection(tf.GraphKeys.LOCAL_VARIABLES) if not hasattr(each, "_values")]
    learnt = Variables.of(graph).learnt() if local else ()
    return [each for each in local if hasattr(each, "initializer") and each.op.name in learnt and is_small(each)]
