"""Works out which writes of a step can wait until it is known to work, and which have to be undone."""

from typing import Any, Iterable, Iterator, List, NamedTuple, Optional, Set, Tuple

from resilient_train._tf import function_defs, graphs, undo
from resilient_train._tf.core import tf
from resilient_train._tf.dataset_graph import seeds_of
from resilient_train._tf.effects import Variables
from resilient_train._tf.functions import PY_FUNC_OPS
from resilient_train._tf.step_graph import IN_LOOP, Conditions, StepGraph

#: Ops that change something other than a variable.
ACCUMULATORS = ("AccumulatorApply", "SparseAccumulatorApply", "ResourceAccumulatorApply")
EFFECTS = ACCUMULATORS + tuple(
    "QueueEnqueue Stage MapStage OrderedMapStage BarrierInsert LookupTableInsert LookupTableRemove LookupTableImport "
    "MakeIterator Save".split()
)
#: Ops that only tell of the step, so it does no harm if they run twice.
REPORTS = ("Write", "Print", *PY_FUNC_OPS)
#: Ops that other ranks wait for. They are paired by their names, and overlap with the backward pass.
_COLLECTIVES = ("Horovod", "Collective", "Nccl")
#: Ops whose result is not finite if an argument is not.
_ELEMENTWISE = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "Square", "Sqrt", "Neg", "Identity")
_MAX_UNDONE_BYTES = 32 << 20
#: An update that is written by hand computes its results of this size only when the barrier is open.
_LARGE = 1 << 16


class Gradient(NamedTuple):
    """Or a value that goes into a metric. It has to be finite only under the conditions of its update."""

    tensor: Any
    conditions: Conditions

    @property
    def tensors(self) -> List[Any]:
        """Those that its check needs."""
        return [self.tensor, *_by_name(predicate for predicate, _ in self.conditions)]


class Holding(NamedTuple):
    #: The writes that wait, and all that follows them. Empty if they cannot be made to wait.
    held: Set[Any]
    #: The ops of the step that come before any write that cannot be undone.
    free: Set[Any]
    #: Those of them that run whichever branches are taken.
    certain: Set[Any]
    undone: List[Any]
    other_writes: Tuple[str, ...]
    checked: List[Gradient]
    #: For an optimizer that skips updates which overflow: the tensor that says so, and its value if none does.
    applies: Optional[Tuple[Any, bool]]

    @classmethod
    def of(cls, step: StepGraph, learnt: Optional[Set[str]]) -> "Holding":
        """``learnt`` names the variables that have to stay finite. It is None for a run that does not train."""
        conditions = step.conditions()
        updates = [op for op, found in step.writes.items() if learnt is None or {v.name for v in found} & learnt]
        updates += [op for op in step.ops if op.type.startswith(ACCUMULATORS)]
        checked = {each for op in updates for each in _gradients_and_conditions(step, op, conditions[op])}
        early = step.before(tensor.op for each in checked for tensor in each.tensors if tensor not in step.fed)
        early |= {op for op in step.ops if IN_LOOP in conditions[op]}
        undone = _small({variable for op in early.intersection(step.writes) for variable in step.writes[op]})
        late = {op for op, found in step.writes.items() if op not in early or not undone.issuperset(found)}
        late |= {op for op in step.ops if op.type.startswith(EFFECTS) or (op not in early and _reports(step, op))}
        collectives = [op for op in step.ops if op.type.startswith(_COLLECTIVES)]
        cone = step.after([*late, *collectives])
        _add_large_results(step, cone, checked)
        free = set(step.ops) - cone
        certain = {op for op in free if not (conditions[op] or op.type.endswith("Switch"))}
        others = collectives or [op for op in cone if IN_LOOP in conditions[op] or _has_own_state(op)]
        if others:
            return cls(set(), free, certain, [], ("what goes through " + others[0].name,), [], None)
        once = {op for op in free if IN_LOOP not in conditions[op]}
        known = [each for each in checked if all(t.op in once or t in step.fed for t in each.tensors)]
        known.sort(key=lambda each: [tensor.name for tensor in each.tensors])
        weights = Variables.of(step.graph).weights  # The scale itself is written in both branches.
        of_weights = [op for op in updates if op not in step.writes or any(v.name in weights for v in step.writes[op])]
        tests = (test for op in of_weights if learnt for test in _overflow_checks(step, op, conditions[op]))
        applies = next((test for test in tests if test[0].op in certain), None)
        return cls(cone, free, certain, _by_name(undone), (), known, applies)


def tests_for_overflow(graph: Any) -> bool:
    """Whether the script's own ops ask if something is finite, as an optimizer that scales the loss does."""
    return any(op.type == "IsFinite" and not op.name.startswith(function_defs.OWN) for op in graph.get_operations())


def _gradients(step: StepGraph, op: Any) -> List[Any]:
    """The arguments of a write that carry what the step has computed, from outside any ``cond``."""
    names = [arg.name for arg in function_defs.op_def(op.type).input_arg] if "Apply" in op.type else []
    given = [t for name, t in zip(names, step.inputs[op]) if name in ("grad", "delta")]
    given = given or [tensor for tensor in step.inputs[op] if tensor in step.of_batch]
    if graphs.is_call(op):  # It may do more than update.
        shapes = [variable.get_attr("shape") for variable in step.writes[op] if undo.size_of(variable) is not None]
        given = [tensor for tensor in given if tensor.shape.as_proto() in shapes]
    found = []
    for tensor in (each for each in given if each.dtype.is_floating):
        while tensor.op.type == "Switch" and tensor.op in step.inputs:
            tensor = step.inputs[tensor.op][0]
        found.append(tensor)
    return found


def _gradients_and_conditions(step: StepGraph, op: Any, conditions: Conditions) -> Iterator[Gradient]:
    """It leaves out those for which it cannot be told whether they are applied."""
    if IN_LOOP in conditions or op.type == "Case":
        return
    with step.graph.as_default():
        inner = function_defs.called_by([op.node_def]) if graphs.is_call(op) else []
    if any(node.op in ("If", "Case") for each in inner for node in each.node_def):
        return
    for tensor in _gradients(step, op):
        branches = _branches_using(op, tensor) if op.type == "If" and tensor in step.inputs[op] else (0, 1)
        if len(branches) == 2:
            yield Gradient(tensor, conditions)
        elif branches and op.inputs[0].dtype == tf.bool:
            yield Gradient(tensor, conditions | {(op.inputs[0], branches[0])})


def _branches_using(op: Any, tensor: Any) -> Tuple[int, ...]:
    """The values of the predicate of an ``If`` at which it uses that input."""

    def uses(attr: str) -> bool:
        definition = function_defs.find(op.get_attr(attr).name, op.graph)
        name = function_defs.arguments_of(definition)[list(op.inputs).index(tensor) - 1][0]
        return any(name in node.input for node in definition.node_def)

    return tuple(branch for branch, attr in enumerate(["else_branch", "then_branch"]) if uses(attr))


def _overflow_checks(step: StepGraph, op: Any, conditions: Conditions) -> Iterator[Tuple[Any, bool]]:
    tests = [(predicate, bool(branch)) for predicate, branch in conditions if predicate is not None]
    tests.sort(key=lambda test: test[0].name)
    tests += [(step.inputs[op][0], True)] if op.type == "If" else []
    is_update = graphs.is_call(op) or bool(_gradients(step, op))
    for predicate, branch in tests if is_update else ():
        ops = graphs.reached([predicate.op], lambda op: () if op.type.startswith("Is") else step.needs.get(op, ()))
        if any(each.type in ("IsFinite", "IsNan", "IsInf") for each in ops):
            yield predicate, branch


def _small(variables: Set[Any]) -> Set[Any]:
    """As many of them as a step can copy at little cost."""
    sizes = {variable: undo.size_of(variable) for variable in variables}
    chosen, total = set(), 0
    for variable in sorted((each for each in variables if sizes[each] is not None), key=lambda each: sizes[each] or 0):
        total += sizes[variable] or 0
        if total <= _MAX_UNDONE_BYTES:
            chosen.add(variable)
    return chosen


def _reports(step: StepGraph, op: Any) -> bool:
    return op.type.startswith(REPORTS) and not any(tensor in step.consumers for tensor in op.outputs)


def _has_own_state(op: Any) -> bool:
    """A copy of such an op would draw other numbers, or stand for another resource."""
    return bool(seeds_of(op.node_def)) or (not len(op.inputs) and function_defs.is_stateful(op.type))


def _add_large_results(step: StepGraph, cone: Set[Any], checked: Set[Gradient]) -> None:
    """Else the new values of all weights and slots would be in memory at once."""
    for op in reversed(step.ops):
        followers = step.followers.get(op, ())
        is_large = op.type in _ELEMENTWISE and (op.outputs[0].shape.num_elements() or 0) >= _LARGE
        if is_large and op not in cone and followers and all(f in cone and "Apply" not in f.type for f in followers):
            cone.add(op)
            for each in [each for each in checked if each.tensor is op.outputs[0]]:
                checked.update(each._replace(tensor=tensor) for tensor in step.inputs[op] if tensor in step.of_batch)


def _by_name(elements: Iterable[Any]) -> List[Any]:
    return sorted(elements, key=lambda element: element.name)
