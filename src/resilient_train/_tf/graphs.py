"""Looks at the ops of a graph."""

import contextlib
import inspect
import os
import re
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Sequence, Set, Tuple

import numpy as np

from resilient_train._tf.core import constant_value, internal, tf
from resilient_train._tf.function_defs import OWN

#: The ops that take an element from an input, and so must run once for it.
PULLS = ("IteratorGetNext", "QueueDequeue", "ReaderRead", "MultiDeviceIteratorGetNext")
#: Names the op that gives out the records of our own queue reader.
OWN_PULL = OWN + "read"


def is_pull(op: Any) -> bool:
    return op.type.startswith(PULLS) or op.name.rpartition("/")[2].startswith(OWN_PULL)


def is_free_pull(op: Any) -> bool:
    """Whether it waits for none of the user's ops, so that it can be run alone."""
    return is_pull(op) and all(OWN in before.name for before in op.control_inputs)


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


def ops_after(ops: Sequence[Any], first: Sequence[Any]) -> Set[Any]:
    """``first``, and those of ``ops`` that need any of them."""
    followers: Dict[Any, List[Any]] = {}
    for op in ops:
        for source in [tensor.op for tensor in op.inputs] + list(op.control_inputs):
            followers.setdefault(source, []).append(op)
    found, pending = set(first), list(first)
    while pending:
        fresh = set(followers.get(pending.pop(), ())) - found
        found |= fresh
        pending.extend(fresh)
    return found


def in_control_flow(op: Any) -> bool:
    """Whether an op is inside a ``cond`` or a loop, where it can be neither run alone nor fed."""
    return op._get_control_flow_context() is not None


def flat_fetches(fetches: Any) -> List[Any]:
    return internal("util.nest").flatten(fetches)


def primary(variable: Any) -> Any:
    """One replica of a mirrored variable, or the variable itself."""
    for name in ("_primary", "primary", "_primary_var"):
        if inspect.getattr_static(variable, name, None) is not None:  # A mirror makes an op to look any other up.
            return getattr(variable, name)
    return variable


def ops_of(graph: Any, fetches: Iterable[Any]) -> List[Any]:
    ops = []
    for fetch in map(primary, fetches):
        with contextlib.suppress(TypeError, ValueError, KeyError):
            element = graph.as_graph_element(getattr(fetch, "values", fetch) if hasattr(fetch, "indices") else fetch)
            ops.append(getattr(element, "op", element))
    return ops


def unfinalize(graph: Any) -> None:
    graph._unsafe_unfinalize()


@contextlib.contextmanager
def unfinalized(graph: Any) -> Iterator[None]:
    was_finalized = graph.finalized
    unfinalize(graph)
    try:
        yield
    finally:
        if was_finalized:
            graph.finalize()


def file_names_behind(tensor: Any) -> List[str]:
    """The names in a tensor of file names, if they are known without a session."""
    while tensor.op.type in ("Identity", "Reshape", "RandomShuffle"):
        tensor = tensor.op.inputs[0]
    is_pattern = tensor.op.type == "MatchingFiles"
    value = constant_value(tensor.op.inputs[0] if is_pattern else tensor) if tensor.dtype == tf.string else None
    if value is None:
        return []
    names = [os.fsdecode(name) for name in np.ravel(np.array(value, object))]
    try:
        return internal("lib.io.file_io").get_matching_files(names) if is_pattern else names
    except tf.errors.OpError:
        return []


def repeated_word(error: BaseException) -> Optional[Tuple[str, str]]:
    """The file and the word, for the error of a table whose vocabulary has one twice."""
    op = error.op if isinstance(error, tf.errors.FailedPreconditionError) else None
    if op is None or not op.type.startswith("InitializeTableFromTextFile"):
        return None
    found = re.search(r"different value for same key\. Key (.*) has \S+ and trying", error.message)  # type: ignore[attr-defined]
    paths = file_names_behind(op.inputs[1])
    return (paths[0], found.group(1)) if found and paths else None
