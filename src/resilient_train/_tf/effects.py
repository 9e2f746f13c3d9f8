"""What a session run does to the variables of its graph."""

import collections
import os
from typing import Any, Dict, FrozenSet, Iterable, List, NamedTuple, Optional, Sequence, Set, Tuple

from resilient_train._tf import graphs
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.checkpoints import roles_in_graph, starts_finite
from resilient_train._tf.core import constant_value, tf
from resilient_train._tf.function_defs import node_name, op_def

VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")
_ASSIGNMENTS = ("Assign", "AssignVariableOp")
_WRITES = tuple(
    "Apply SparseApply ResourceApply ResourceSparseApply Assign Scatter ResourceScatter StridedSliceAssign "
    "ResourceStridedSliceAssign CountUpTo ResourceCountUpTo".split()
)
_RESTORES = ("RestoreV2", "RestoreSlice", "Restore")
_PASS_ON = ("Identity", "RefIdentity", "Switch", "RefSwitch", "Enter", "RefEnter", "PlaceholderWithDefault")


class Assignment(NamedTuple):
    """A variable gets a value that does not depend on its old one."""

    variable: str
    #: The tensor that names the checkpoint, if the value is read from one.
    checkpoint: Any = None
    is_initializer: bool = False


class Effects(NamedTuple):
    """On the global variables, which go by the names of their ops."""

    read: FrozenSet[str] = frozenset()
    #: Those that get a value which depends on their old one.
    updated: FrozenSet[str] = frozenset()
    assigned: Tuple[Assignment, ...] = ()


class Variables:
    """The global variables of a graph. It adds nothing to the graph."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._initializers: Set[str] = set()
        self._count = 0
        self._given_step: List[str] = []
        self._learnt: Tuple[int, Set[str]] = (0, set())
        self.all: Dict[str, Any] = {}
        #: The sizes of the trainable ones. In a graph that has none, all stand for them.
        self.weights: Dict[str, int] = {}
        self.global_step: Optional[str] = None

    @classmethod
    def of(cls, graph: Any) -> "Variables":
        return attached_or_new(graph, cls, lambda: cls(graph))

    def refresh(self) -> None:
        found = self._graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)
        if len(found) == self._count:
            return
        self._count, self.all = len(found), _by_name(found)
        weights = _by_name(self._graph.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES)) or self.all
        self.weights = {name: variable.get_shape().num_elements() or 1 for name, variable in weights.items()}
        self._initializers = {getattr(variable.initializer, "name", "") for variable in self.all.values()}
        steps = [*_by_name(self._graph.get_collection(tf.GraphKeys.GLOBAL_STEP)), "global_step"]
        self.global_step = next((name for name in self._given_step + steps if name in self.all), None)

    def use_global_step(self, variable: Any) -> None:
        """Slim may be given one that is in no collection."""
        self._given_step, self._count = list(_by_name([variable])), 0
        self.refresh()

    def effects(self, ops: Sequence[Any], writes: Dict[Any, List[Any]]) -> Effects:
        self.refresh()
        updated, assigned = set(), []
        for op, variables in writes.items():
            if op.type in _ASSIGNMENTS and op.inputs[1].op.type == "HorovodBroadcast":
                continue  # It makes the ranks alike, and is no step.
            assignment = self._assignment(op, variables[0]) if op.type in _ASSIGNMENTS else None
            assigned += [assignment] if assignment and assignment.variable in self.all else []
            updated |= set() if assignment else {variable.name for variable in variables}
        read = {op.name for op in ops if op.type in VARIABLE_OPS}
        return Effects(frozenset(read & self.all.keys()), frozenset(updated & self.all.keys()), tuple(assigned))

    def trains(self, effects: Effects) -> bool:
        return self.global_step in effects.updated or not effects.updated.isdisjoint(self.weights)

    def learnt(self) -> Set[str]:
        """The weights, and each variable whose value goes into their updates, if they start finite."""
        if self._learnt[0] != self._count:
            weights = self.weights.keys() - roles_in_graph(self._graph).start_non_finite
            ops = [op for op in self._graph.get_operations() if any(v.name in weights for v in written_by(op))]
            ops = [op for op in ops if op.type not in _ASSIGNMENTS or not self._assignment(op, written_by(op)[0])]
            sources = graphs.reached(ops, lambda op: () if graphs.is_input_op(op) else (t.op for t in op.inputs))
            state = {op.name for op in sources if op.type in VARIABLE_OPS} - self.weights.keys()
            self._learnt = self._count, weights | set(filter(self._starts_finite, state))
        return self._learnt[1]

    def _starts_finite(self, name: str) -> bool:
        initializer = getattr(getattr(self.all.get(name), "initializer", None), "name", "")
        return not initializer or starts_finite(initializer, lambda op: self._graph.get_operation_by_name(op).node_def)

    def _assignment(self, op: Any, variable: Any) -> Optional[Assignment]:
        """None if the new value is computed from the old one."""
        is_initializer, pending = op.name in self._initializers, collections.deque([op.inputs[1].op])
        seen: Set[Any] = set()
        while pending:
            source = pending.popleft()
            if source.type in _RESTORES:
                return Assignment(variable.name, source.inputs[0], is_initializer)
            if source is variable and not is_initializer:
                return None
            fresh = {tensor.op for tensor in source.inputs} - seen
            seen |= fresh
            pending.extend(fresh)
        return Assignment(variable.name, None, is_initializer)


def written_by(op: Any) -> List[Any]:
    """The ops of the variables that an op may change."""
    return [source_of(op.inputs[index]) for index in sorted(_written_inputs(op.graph, op.type, op))]


def _written_inputs(graph: Any, kind: str, node: Any) -> Set[int]:
    if "Apply" in kind and kind.startswith(_WRITES):  # An optimizer changes its slots too.
        given = enumerate(op_def(kind).input_arg)
        return {index for index, each in given if each.is_ref or each.type == tf.resource.as_datatype_enum}
    if kind not in graphs.CALLS:
        return (
            {0} if kind.startswith(_WRITES) and not kind.startswith("ScatterNdNon") and kind != "ScatterNd" else set()
        )
    attrs, found = getattr(node, "node_def", node).attr.values(), set()
    for function in (graph._functions.get(each.name) for value in attrs for each in [value.func, *value.list.func]):
        definition = function and (getattr(function, "cached_definition", None) or function.definition)
        arguments = [argument.name for argument in definition.signature.input_arg] if definition else []
        for inner in definition.node_def if definition else ():
            names = {node_name(inner.input[index]) for index in _written_inputs(graph, inner.op, inner)}
            found |= {graphs.CALLS[kind] + arguments.index(name) for name in names if name in arguments}
    return found


def source_of(tensor: Any) -> Any:
    """The op of the variable, the queue or the iterator that a tensor stands for."""
    op = tensor.op
    while op.type in _PASS_ON or (op.type.startswith(_WRITES) and op.outputs and op.outputs[0].dtype._is_ref_dtype):
        op = op.inputs[0].op
    return op


def _by_name(variables: Iterable[Any]) -> Dict[str, Any]:
    found = {}
    for variable in variables:
        for part in getattr(variable, "_values", None) or [variable]:  # The replicas of a mirrored one.
            if hasattr(part, "initializer") and part.graph is not None:
                found[part.name.rpartition(":")[0]] = part
    return found


def checkpoint_named(tensor: Any, feed_dict: Any) -> str:
    """The path that a restore op is given in a run, or "" if that cannot be told."""
    fed = {getattr(key, "name", key): value for key, value in (feed_dict or {}).items()}
    while tensor.name not in fed and tensor.op.type in _PASS_ON:
        tensor = tensor.op.inputs[0]
    value = fed[tensor.name] if tensor.name in fed else constant_value(tensor)
    value = value.item() if getattr(value, "size", 0) == 1 else value
    return os.fsdecode(value) if isinstance(value, (str, bytes)) else ""
