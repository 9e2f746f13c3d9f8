"""What a session run does to the variables of its graph."""

import os
from collections.abc import Mapping
from typing import Any, Dict, FrozenSet, Iterable, List, NamedTuple, Optional, Set, Tuple

from resilient_train._tf.core import constant_value, tf
from resilient_train._tf.graphs import ops_before, ops_of, primary

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_ASSIGNMENTS = ("Assign", "AssignVariableOp")
_UPDATES = ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply", "AssignAdd", "AssignSub")
_SCATTERS = ("Scatter", "ResourceScatter")
_RESTORES = ("RestoreV2", "RestoreSlice", "Restore")
_CALLS = ("If", "While", "Case", "StatefulPartitionedCall")
_PASS_ON = ("Identity", "RefIdentity", "Switch", "RefSwitch", "Enter", "RefEnter", "PlaceholderWithDefault")


class Assignment(NamedTuple):
    """A variable gets a value that does not depend on its old one."""

    variable: str
    #: The tensor that names the checkpoint, if the value is read from one.
    checkpoint: Any = None
    is_initializer: bool = False


class Effects(NamedTuple):
    """Variables go by the names of their ops."""

    read: FrozenSet[str] = frozenset()
    #: Those that get a value which depends on their old one.
    updated: FrozenSet[str] = frozenset()
    assigned: Tuple[Assignment, ...] = ()
    #: The queues that get elements, and those that are closed.
    filled: FrozenSet[str] = frozenset()
    closed: FrozenSet[str] = frozenset()


class Variables:
    """The global variables of a graph, and the effects of runs on them. It adds nothing to the graph."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._count = 0
        self._by_fetch: Dict[Any, Tuple[Any, Effects]] = {}
        self._by_fetches: Dict[Tuple[Any, ...], Effects] = {}
        self._initializers: Set[str] = set()
        self.all: Dict[str, Any] = {}
        #: The sizes of the trainable ones. In a graph that has none, all stand for them.
        self.weights: Dict[str, int] = {}
        self.global_step: Optional[str] = None

    def effects(self, fetches: Any) -> Effects:
        flat = leaves(fetches)
        key = tuple(fetch if isinstance(fetch, str) else id(fetch) for fetch in flat)
        if key not in self._by_fetches:
            self._refresh()
            parts = [self._of_fetch(name, fetch) for name, fetch in zip(key, flat)]
            self._by_fetches[key] = Effects(
                frozenset().union(*(part.read for part in parts)),
                frozenset().union(*(part.updated for part in parts)),
                tuple(each for part in parts for each in part.assigned),
                frozenset().union(*(part.filled for part in parts)),
                frozenset().union(*(part.closed for part in parts)),
            )
        return self._by_fetches[key]

    def trains(self, effects: Effects) -> bool:
        return self.global_step in effects.updated or not effects.updated.isdisjoint(self.weights)

    def _refresh(self) -> None:
        found = self._graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)
        if len(found) == self._count:
            return
        self._count, self.all = len(found), _by_name(found)
        weights = _by_name(self._graph.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES)) or self.all
        self.weights = {name: variable.get_shape().num_elements() or 1 for name, variable in weights.items()}
        self._initializers = {getattr(variable.initializer, "name", "") for variable in self.all.values()}
        steps = [*_by_name(self._graph.get_collection(tf.GraphKeys.GLOBAL_STEP)), "global_step"]
        self.global_step = next((name for name in steps if name in self.all), None)

    def _of_fetch(self, key: Any, fetch: Any) -> Effects:
        if key not in self._by_fetch:  # The fetch is kept, so that no other object gets its id.
            self._by_fetch[key] = fetch, self._of_ops(ops_before(ops_of(self._graph, [fetch])))
        return self._by_fetch[key][1]

    def _of_ops(self, ops: List[Any]) -> Effects:
        read, updated, assigned = set(), set(), []
        for op in ops:
            kind = op.type
            if kind in _VARIABLES:
                read.add(op.name)
            elif kind in _ASSIGNMENTS:
                name, sources = _source(op.inputs[0]).name, _data_before(op.inputs[1].op)
                restore = next((each for each in sources if each.type in _RESTORES), None)
                if restore is not None or op.name in self._initializers or all(s.name != name for s in sources):
                    checkpoint = None if restore is None else restore.inputs[0]
                    assigned.append(Assignment(name, checkpoint, op.name in self._initializers))
                else:
                    updated.add(name)
            elif kind.startswith(_UPDATES + _SCATTERS) and len(op.inputs):
                updated.add(_source(op.inputs[0]).name)
            elif kind in _CALLS and self._has_update(op.node_def):
                updated.update(_source(tensor).name for tensor in op.inputs if tensor.dtype == tf.resource)
        known = self.all.keys()
        return Effects(
            frozenset(read & known),
            frozenset(updated & known),
            tuple(a for a in assigned if a.variable in known),
            _queues_of(ops, "QueueEnqueue"),
            _queues_of(ops, "QueueClose"),
        )

    def _has_update(self, node: Any) -> bool:
        """Whether a function that the node calls holds an optimizer's op."""
        names = [function.name for value in node.attr.values() for function in [value.func, *value.list.func]]
        for function in filter(None, map(self._graph._functions.get, names)):
            body = (getattr(function, "cached_definition", None) or function.definition).node_def
            if any("Apply" in each.op or each.op == "AssignSubVariableOp" or self._has_update(each) for each in body):
                return True
        return False


def written_by(op: Any) -> List[str]:
    """The names of the variables that an op may change."""
    if op.type.startswith(_ASSIGNMENTS + _UPDATES + _SCATTERS) and op.type != "ScatterNd" and len(op.inputs):
        return [_source(op.inputs[0]).name]
    if op.type in _CALLS and Variables(op.graph)._has_update(op.node_def):
        return [_source(tensor).name for tensor in op.inputs if tensor.dtype == tf.resource]
    return []


def scales_loss(graph: Any) -> bool:
    """Whether the optimizer tries scales for the loss, and skips each update that overflows."""
    return any(
        "loss_scale" in variable.op.name
        for variable in map(primary, graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES))
    )


def leaves(nested: Any) -> List[Any]:
    """Of a run's fetches or results. ``nest`` sorts keys, so it fails on a ``MonitoredSession``'s, which are hooks."""
    if isinstance(nested, Mapping):
        nested = list(nested.values())
    elif hasattr(type(nested), "__attrs_attrs__"):
        nested = [getattr(nested, field.name) for field in nested.__attrs_attrs__]
    return [leaf for part in nested for leaf in leaves(part)] if isinstance(nested, (list, tuple)) else [nested]


def _queues_of(ops: List[Any], kind: str) -> FrozenSet[str]:
    return frozenset(_source(op.inputs[0]).name for op in ops if op.type.startswith(kind))


def _by_name(variables: Iterable[Any]) -> Dict[str, Any]:
    found = {}
    for variable in variables:
        for part in getattr(variable, "_values", None) or [variable]:  # The replicas of a mirrored one.
            if hasattr(part, "initializer") and part.graph is not None:
                found[part.name.rpartition(":")[0]] = part
    return found


def _source(tensor: Any) -> Any:
    op = tensor.op
    while op.type in _PASS_ON:
        op = op.inputs[0].op
    return op


def _data_before(op: Any) -> List[Any]:
    """The ops whose values go into an op's. The value that a variable holds has no inputs."""
    found, pending = {op: None}, [op]
    while pending:
        last = pending.pop()
        for tensor in () if last.type in _RESTORES else last.inputs:
            if tensor.op not in found:
                found[tensor.op] = None
                pending.append(tensor.op)
    return list(found)


def checkpoint_named(tensor: Any, feed_dict: Any) -> str:
    """The path that a restore op is given in a run, or "" if that cannot be told."""
    fed = {getattr(key, "name", key): value for key, value in (feed_dict or {}).items()}
    while tensor.name not in fed and tensor.op.type in _PASS_ON:
        tensor = tensor.op.inputs[0]
    value = fed[tensor.name] if tensor.name in fed else constant_value(tensor)
    value = value.item() if getattr(value, "size", 0) == 1 else value
    return os.fsdecode(value) if isinstance(value, (str, bytes)) else ""
