"""Looks at the ops of a graph."""

import contextlib
from typing import Any, Callable, Iterable, Iterator, List

from resilient_train._tf.core import internal
from resilient_train._tf.functions import OWN

#: The ops that take an element from an input, and so must run once for it.
PULLS = ("IteratorGetNext", "QueueDequeue", "ReaderRead", "MultiDeviceIteratorGetNext")
#: Names the op that gives out the records of our own queue reader.
OWN_PULL = OWN + "read"


def is_pull(op: Any) -> bool:
    return op.type.startswith(PULLS) or op.name.rpartition("/")[2].startswith(OWN_PULL)


def ops_before(ops: Iterable[Any], stop_at: Callable[[Any], bool] = lambda op: False) -> List[Any]:
    """The ops, and all that they need, up to and with those that ``stop_at`` accepts."""
    found = dict.fromkeys(ops)
    pending = list(found)
    while pending:
        op = pending.pop()
        for source in () if stop_at(op) else [tensor.op for tensor in op.inputs] + list(op.control_inputs):
            if source not in found:
                found[source] = None
                pending.append(source)
    return list(found)


def in_control_flow(op: Any) -> bool:
    """Whether an op is inside a ``cond`` or a loop, where it can be neither run alone nor fed."""
    return op._get_control_flow_context() is not None


def flat_fetches(fetches: Any) -> List[Any]:
    return internal("util.nest").flatten(fetches)


def ops_of(graph: Any, fetches: Iterable[Any]) -> List[Any]:
    ops = []
    for fetch in fetches:
        with contextlib.suppress(TypeError, ValueError, KeyError):
            element = graph.as_graph_element(getattr(fetch, "values", fetch) if hasattr(fetch, "indices") else fetch)
            ops.append(getattr(element, "op", element))
    return ops


@contextlib.contextmanager
def unfinalized(graph: Any) -> Iterator[None]:
    was_finalized = graph.finalized
    graph._unsafe_unfinalize()
    try:
        yield
    finally:
        if was_finalized:
            graph.finalize()
