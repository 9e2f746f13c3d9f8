"""Looks at the ops of a graph."""

import contextlib
import inspect
import os
import re
from typing import Any, Callable, ContextManager, Iterable, Iterator, List, Optional, Set, Tuple

import numpy as np

from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.core import constant_value, internal, tf
from resilient_train._tf.function_defs import OWN
from resilient_train._tf.stock_graph import own_ops

#: The ops that take an element from an input, and so must run once for it.
INPUT_OPS = ("IteratorGetNext", "QueueDequeue", "ReaderRead", "MultiDeviceIteratorGetNext", "Unstage")
#: For each op that calls functions, the number of its inputs that are not their arguments.
CALLS = {"If": 1, "Case": 1, "While": 0, "StatefulPartitionedCall": 0}
#: Names the op that gives out the records of our own queue reader.
OWN_READ = OWN + "read"


def is_input(op_type: str, name: str) -> bool:
    return op_type.startswith(INPUT_OPS) or name.rpartition("/")[2].startswith(OWN_READ)


def is_input_op(op: Any) -> bool:
    return is_input(op.type, op.name)


def is_call(op: Any) -> bool:
    """Whether it runs functions that may write variables."""
    return op.type in CALLS


def reached(first: Iterable[Any], neighbours: Callable[[Any], Iterable[Any]]) -> Set[Any]:
    found = set(first)
    pending = list(found)
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending.extend(fresh)
    return found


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


class _Seen:
    """The version of a graph at the last run of one of its sessions."""

    version = last_id = 0


def note_run(graph: Any) -> None:
    seen = attached_or_new(graph, _Seen)
    if seen.version != graph.version:
        seen.version, seen.last_id = graph.version, graph.get_operations()[-1]._id


def has_been_run(op: Any) -> bool:
    """Whether a session has its own copy of an op, and ignores any change to it."""
    return op._id <= attached_or_new(op.graph, _Seen).last_id


def flat_fetches(fetches: Any) -> List[Any]:
    return internal("util.nest").flatten(fetches)


def primary(variable: Any) -> Any:
    """One replica of a mirrored variable, or the variable itself."""
    for name in ("_primary", "primary", "_primary_var"):
        if inspect.getattr_static(variable, name, None) is not None:  # A mirror makes an op to look any other up.
            return getattr(variable, name)
    return variable


def elements_of(graph: Any, fetch: Any) -> List[Any]:
    """The tensors or the op of one fetch, or of one key of a feed. None for what the session is going to refuse."""
    fetch = primary(fetch)
    parts = [getattr(fetch, name, None) for name in ("indices", "values", "dense_shape", "row_splits")]
    if not isinstance(fetch, (str, tf.Tensor, tf.Operation)) and (parts[0] is not None or parts[3] is not None):
        return [element for part in parts if part is not None for element in elements_of(graph, part)]
    try:
        return [graph.as_graph_element(fetch)]
    except (TypeError, ValueError, KeyError):
        return []


def ops_of(graph: Any, fetches: Iterable[Any]) -> List[Any]:
    return [getattr(element, "op", element) for fetch in fetches for element in elements_of(graph, fetch)]


def unfinalize(graph: Any) -> None:
    graph._unsafe_unfinalize()


@contextlib.contextmanager
def unfinalized(graph: Any) -> Iterator[None]:
    """For ops of our own."""
    with own_ops(graph):
        was_finalized = graph.finalized
        unfinalize(graph)
        try:
            yield
        finally:
            if was_finalized:
                graph.finalize()


@contextlib.contextmanager
def adding_to(graph: Any, scope: str) -> Iterator[None]:
    """For ops of our own in a graph that may be finished, whatever scopes the caller is in."""
    with unfinalized(graph), graph.as_default(), tf.control_dependencies(None), tf.device(None):
        with graph.colocate_with(None, ignore_existing=True), tf.name_scope(None), tf.name_scope(scope):
            yield


def awaiting(ops: Iterable[Any]) -> ContextManager[Any]:
    """``tf.control_dependencies``, which in TensorFlow 2 would mark the script's ops, and warn of that."""
    graph = tf.get_default_graph()
    return graph._ControlDependenciesController(graph, list(dict.fromkeys(ops)))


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
