"""Reads from the ops of one run what it does along the first axis of a batch."""

import collections
import enum
import re
from typing import Any, DefaultDict, Dict, Iterable, List, Optional, Sequence, Set

import numpy as np

from resilient_train._input.place_values import COUNTING, PlaceValues
from resilient_train._tf import function_defs, graphs, tf
from resilient_train._tf.core import constant_value
from resilient_train._tf.effects import VARIABLE_OPS
from resilient_train._tf.functions import Layout
from resilient_train._tf.step_graph import SHAPE_OPS, StepGraph

REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "All", "Any")
#: A sum of losses or of gradients is the same whichever examples come together in it.
SUMS = ("AddN", "Add", "AddV2", "ConcatV2", "Pack")
INDEXING = ("Gather", "GatherV2", "GatherNd", "ResourceGather", "Slice", "StridedSlice", "TensorArrayReadV3")
_UNSTACKING = ("TensorArrayScatterV3", "TensorListFromTensor")
#: The first axis of their results need not be that of the batch.
_REARRANGING = ("Transpose", "Where", "Tile", "Unpack", "Split", "SplitV", "Squeeze", "ExpandDims", "Pack", "ConcatV2")
_LOOPS = ("Enter", "While", "StatelessWhile")
_ALONG = ("Cumsum", "Cumprod", "Roll")
_CUTS = frozenset([*"Reshape Slice StridedSlice Split SplitV Unpack Gather GatherV2".split(), *_ALONG])
_MERGING = (*REDUCTIONS, "ReduceJoin")
_COMPARING = "RealDiv Div Pow Maximum Minimum Less LessEqual Greater GreaterEqual NotEqual LogicalAnd".split()
#: These take a label, or a place to go to, for each row.
_LABELLING = re.compile("CrossEntropyWithLogits$|^InTopK|^Select$")
_ARRANGING = re.compile("^(Unsorted)?Segment|^(DynamicPartition|Gather|GatherV2|ConcatV2|Pack)$")
_ROW_BY_ROW = ("Sub", "Add", "AddV2", "Mul", "Equal", "SquaredDifference", "Select", "SelectV2")


def regrouping(
    step: StepGraph, tensors: Sequence[Any], batch_size: int, outer: Optional[Dict[Any, Any]] = None
) -> List[str]:
    """In words, what a row meets by its place in the batch, as in pairs and triplets."""
    uses = _uses(step, _with_rows(step, tensors))
    firsts = [op for op, tensor in uses if step.inputs[op][0] is tensor]
    groups = [op for op in firsts if _makes_groups(op) or _is_clip(step, op)] + _recurrences(
        step, [op for op, _ in uses]
    )
    groups += _joining_cuts(step, firsts + [op for op, _ in uses if op.type == "Split"], batch_size)
    places = PlaceValues(step.of_batch.union(step.fed), batch_size, outer or {})
    kinds = {
        "its neighbours in the batch": groups,
        "a constant with a row for each place": [
            op for op, each in uses if _meets_place_values(step, op, each, places)
        ],
        "a state with a row for each place": _kept_rows(step, batch_size),
    }
    return ["{}, at {}".format(words, min(op.name for op in ops)) for words, ops in kinds.items() if ops]


class OnBatches(enum.Enum):
    """What a function does with the rows of a batch."""

    KEEPS = enum.auto()
    #: A row meets others by its place. All that the function returns comes together in the model.
    REGROUPS = enum.auto()
    #: It gives a value for each place beside them.
    NUMBERS = enum.auto()
    #: It makes one example of them all.
    MERGES = enum.auto()
    #: It puts another axis first, as for a time-major model.
    TRANSPOSES = enum.auto()


def on_batches(definition: Any, captures: Sequence[Any], layout: Layout, batch_size: int) -> OnBatches:
    lengths = [
        dim.size for n in definition.node_def if n.op == "Const" for dim in n.attr["value"].tensor.tensor_shape.dim
    ]
    has_table = any(length > 1 for length in lengths) or any(each.shape.ndims for each in captures)
    if not has_table and _CUTS.union(_MERGING, COUNTING, ["Transpose"]).isdisjoint(n.op for n in definition.node_def):
        return OnBatches.KEEPS
    arguments, results = function_defs.as_graph(definition, layout.shapes + [each.shape for each in captures])
    graph, rows = results[0].graph, arguments[: len(layout.shapes)]
    outer = dict(zip(arguments[len(rows) :], captures))
    with graph.as_default():
        step = StepGraph(graph, tf.identity_n(results), dict.fromkeys(rows, 1), {})
        with_rows = _with_rows(step, rows)
        unmerged = step.computed_from(rows, lambda op: not (op.inputs[0] in with_rows and _removes_first_axis(op)))
        stacks = [op for op in step.ops if op.type in ("Pack", "ConcatV2") and 1 < batch_size <= len(op.inputs)]
        is_stacked_again = any(step.of_batch.issuperset(op.inputs[:batch_size]) for op in stacks)
        if unmerged.isdisjoint(results) and not (is_stacked_again or step.of_batch.isdisjoint(results)):
            return OnBatches.MERGES
        if regrouping(step, rows, batch_size, outer):
            return OnBatches.REGROUPS
        if any(each in PlaceValues(step.of_batch, batch_size, outer) for each in results):
            return OnBatches.NUMBERS
        turned = [op.outputs[0] for op, _ in _uses(step, with_rows) if _moves_first_axis(op)]
        return OnBatches.KEEPS if _with_rows(step, turned).isdisjoint(results) else OnBatches.TRANSPOSES


def _moves_first_axis(op: Any) -> bool:
    order = constant_value(op.inputs[1]) if op.type == "Transpose" else [0]
    return order is None or bool(order[0])


def _removes_first_axis(op: Any) -> bool:
    if op.type in _MERGING:
        axes, rank = constant_value(op.inputs[1]), op.inputs[0].shape.ndims
        return reduces_all(op) or (axes is not None and any(axis in (0, -(rank or 0)) for axis in np.ravel(axes)))
    if op.type == "StridedSlice":
        return bool(op.get_attr("shrink_axis_mask") & 1 and _first_row(op) is not None)
    return bool(op.type == "Unpack" and op.get_attr("axis") == 0)


def reduces_all(op: Any) -> bool:
    return op.type in REDUCTIONS and op.inputs[1].op.type == "Range" and op.inputs[1].op.inputs[1].op.type == "Rank"


def is_sequence(step: StepGraph, tensors: Sequence[Any]) -> bool:
    """Whether a loop with a state goes along it, as a time-major RNN does."""
    return bool(_recurrences(step, [op for op, _ in _uses(step, _with_rows(step, tensors))]))


def _recurrences(step: StepGraph, ops: List[Any]) -> List[Any]:
    def loop_of(op: Any) -> Any:
        return op.get_attr("frame_name") if op.type == "Enter" else op

    def has_state(op: Any) -> bool:
        is_carried = not (op.type == "Enter" and op.get_attr("is_constant"))
        given = [each for at, each in enumerate(op.inputs) if op.type == "Enter" or op.outputs[at] in step.consumers]
        return is_carried and any(each.dtype.is_floating and each.shape.ndims for each in given)

    unstacked = [op for op in ops if op.type in _UNSTACKING]
    stateful = {loop_of(op) for op in step.ops if op.type in _LOOPS and has_state(op)} if unstacked else set()
    uses = [(op, use) for op in unstacked for use in step.consumers.get(op.outputs[0], ()) if use.type in _LOOPS]
    return [op for op, use in uses if loop_of(use) in stateful]


def _is_clip(step: StepGraph, op: Any) -> bool:
    """Whether it makes one example of the batch, whose rows a convolution or an RNN then goes along."""
    if op.type == "Reshape" or not _adds_first_axis(op, [None]):
        return False
    uses = [use for use, _ in _uses(step, _with_rows(step, op.outputs))]
    turned = [each for use in uses if use.type == "Transpose" for each in use.outputs]
    return any(use.type in ("Conv2D", "Conv3D") for use in uses) or is_sequence(step, turned)


def _kept_rows(step: StepGraph, batch_size: int) -> List[Any]:
    """The variables in which each place of the batch has a state for the next step. A slot has its weight's shape."""
    written = [
        variable
        for op, found in step.writes.items()
        if op.type in ("Assign", "AssignVariableOp") and step.inputs[op][1] in step.of_batch
        for variable in found
        if variable.type in VARIABLE_OPS and any(use not in step.writes for use in step.consumers[variable.outputs[0]])
    ]
    weights = [each.shape for each in step.graph.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES)]
    shapes = [(variable, tf.TensorShape(variable.get_attr("shape"))) for variable in written]
    return [
        each
        for each, shape in shapes
        if (shape.ndims or 0) > 1 and shape.as_list()[0] == batch_size and shape not in weights
    ]


def is_one_example(step: StepGraph, tensor: Any, shape: Optional[Sequence[Optional[int]]]) -> bool:
    """Whether a value of this shape is a scalar, or the model puts a new first axis before it."""

    def later(each: Any) -> List[Any]:
        uses = [op for op in step.consumers.get(each, ()) if op.type not in (*REDUCTIONS, *SHAPE_OPS)]
        return [output for op in uses if not _is_backward(op) for output in op.outputs if output.shape.ndims != 0]

    if shape is not None and not shape:
        return True
    uses = _uses(step, graphs.reached([tensor], later))
    adding = {each for op, each in uses if step.inputs[op][0] is each and _adds_first_axis(op, shape or [None])}
    # Distances between all rows put one axis before them, and another behind.
    return any(not any(map(_adds_second_axis, step.consumers[each])) for each in adding)


def takes_rows(step: StepGraph, input_op: Any) -> bool:
    """Whether the model takes what an op gives for a batch, as far as the static shapes tell."""
    used = [tensor for tensor in input_op.outputs if tensor in step.consumers]
    shapes = [None if tensor.shape.ndims is None else tensor.shape.as_list() for tensor in used]
    return not any((shape and shape[0] == 1) or is_one_example(step, each, shape) for each, shape in zip(used, shapes))


def _uses(step: StepGraph, tensors: Iterable[Any]) -> List[Any]:
    return [(op, tensor) for tensor in tensors for op in step.consumers.get(tensor, ())]


def _with_rows(step: StepGraph, tensors: Iterable[Any]) -> Set[Any]:
    """The tensors, and those made of them that have the same first axis."""

    def keeps(op: Any, tensor: Any) -> bool:
        if op.type in ("Gather", "GatherV2", "ResourceGather"):
            return step.inputs[op][1] is tensor
        if not (step.inputs[op][0] is tensor or op.type in (*_ROW_BY_ROW, *SUMS)):
            return False
        if op.type == "Reshape":
            return 0 != _row_size(tensor) == _row_size(op.outputs[0]) or not tensor.shape.ndims
        if op.type == "StridedSlice":
            return _first_row(op) is None and not op.get_attr("new_axis_mask") & 1 and not _makes_groups(op)
        if op.type in ("ConcatV2", "ExpandDims"):
            return constant_value(op.inputs[-1]) not in (0, None)
        is_other = op.type in (*_REARRANGING, *_UNSTACKING, *INDEXING, *REDUCTIONS, *SHAPE_OPS)
        return not (is_other or op in step.writes or _is_backward(op))

    return graphs.reached(
        tensors, lambda t: [each for op in step.consumers.get(t, ()) if keeps(op, t) for each in op.outputs[:1]]
    )


def _makes_groups(op: Any) -> bool:
    if op.type == "Reshape":
        before, after = _row_size(op.inputs[0]), _row_size(op.outputs[0])
        target = op.inputs[1].op
        is_divided = target.type == "Pack" and target.inputs[0].op.type == "FloorDiv" and len(target.inputs) > 2
        return is_divided or (0 < before < after and after % before == 0)
    if op.type in _ALONG:
        return bool(op.outputs[0].dtype.is_floating and np.any(np.equal(_axis_of(op), 0)))
    strides = constant_value(op.inputs[3]) if op.type == "StridedSlice" else None
    return strides is not None and abs(strides[0]) > 1 and not op.get_attr("ellipsis_mask") & 1


def _first_row(op: Any) -> Optional[int]:
    """Of a slice. It is -1 if that is not known, and None if the slice has all rows."""
    if op.type == "StridedSlice":
        whole = op.get_attr("begin_mask") & op.get_attr("end_mask") | op.get_attr("ellipsis_mask")
        if (whole | op.get_attr("new_axis_mask")) & 1:
            return None
    begin = constant_value(op.inputs[1])
    return -1 if begin is None else int(begin[0])


def _joining_cuts(step: StepGraph, ops: List[Any], batch_size: int) -> List[Any]:
    """The ops that bring the rows of two parts of a batch together. Towers only add up what each has made."""
    parts: Dict[Optional[int], List[Any]] = {}
    for op in ops:
        if op.type in ("Slice", "StridedSlice"):
            parts.setdefault(_first_row(op), []).extend(op.outputs)
        elif op.type == "Unpack" and op.get_attr("axis") == 0:
            for number, output in enumerate(op.outputs):
                parts.setdefault(number, []).append(output)
        elif op.type in ("Gather", "GatherV2") and op.inputs[1].op.type == "Const":
            is_first_axis = op.type == "Gather" or constant_value(op.inputs[2]) == 0
            for number in np.ravel(tf.make_ndarray(op.inputs[1].op.get_attr("value")))[: int(is_first_axis)]:
                parts.setdefault(int(number), []).extend(op.outputs)
        elif op.type in ("Split", "SplitV") and constant_value(op.inputs[0 if op.type == "Split" else 2]) == 0:
            for number, output in enumerate(op.outputs):
                first = number * batch_size // len(op.outputs) if batch_size else -(number > 0)
                parts.setdefault(first, []).append(output)
    parts.pop(None, None)
    #: For each op, the part that each of its inputs comes from.
    meeting: DefaultDict[Any, Dict[Any, Optional[int]]] = collections.defaultdict(dict)
    for start, tensors in parts.items() if len(parts) > 1 else ():
        for op, tensor in _uses(step, _with_rows(step, tensors)):
            is_sum = op.type in SUMS and not (op.type == "ConcatV2" and constant_value(op.inputs[-1]) != 0)
            if not (is_sum or op in step.writes or _is_backward(op)):
                meeting[op].setdefault(tensor, start)
    return [op for op, firsts in meeting.items() if len(set(firsts.values())) > 1]


def _meets_place_values(step: StepGraph, op: Any, tensor: Any, places: PlaceValues) -> bool:
    """Row numbers may become indices, or the labels of a matrix of all pairs."""
    is_arranging = bool(_ARRANGING.search(op.type))
    if is_arranging and (op.type in ("ConcatV2", "Pack")) == (_axis_of(op) == 0):
        return False
    takes_any_rank = is_arranging or bool(_LABELLING.search(op.type))
    others = step.inputs[op] if takes_any_rank or op.type in (*_ROW_BY_ROW, *_COMPARING) else ()
    found = [each for each in others if (takes_any_rank or each.shape.ndims == tensor.shape.ndims) and each in places]
    if not all(map(places.are_row_numbers, found)):
        return True
    if is_arranging or not found:
        return False
    is_square = all(each.shape.ndims > 1 and each.shape[0] == each.shape[1] for each in found)
    is_index = tensor.dtype.is_integer and op.type != "Equal"
    products = (each for each in step.before([tensor.op]) if each.type == "MatMul")
    return not (is_square or is_index or any(step.of_batch.issuperset(step.inputs[each]) for each in products))


def _axis_of(op: Any) -> Any:
    if op.type == "Pack":
        return op.get_attr("axis")
    return constant_value(op.inputs[-1]) if op.type in ("ConcatV2", "GatherV2", *_ALONG) else 0


def _is_backward(op: Any) -> bool:
    return bool("Backprop" in op.type or "Grad" in op.type or (op.type == "MatMul" and op.get_attr("transpose_a")))


def _adds_first_axis(op: Any, shape: Sequence[Optional[int]]) -> bool:
    if op.type == "Reshape":
        before = _row_size(op.inputs[0]) or int(np.prod([side or 0 for side in shape[1:]]))
        after = op.outputs[0].shape
        is_one_row = 0 != _row_size(op.outputs[0]) == before * (shape[0] or 0)
        return bool(after.ndims) and (after.as_list()[0] == 1 or is_one_row)
    if op.type == "ExpandDims":
        return bool(constant_value(op.inputs[1]) == 0)
    if op.type == "StridedSlice":
        return bool(op.get_attr("new_axis_mask") & 1)
    return bool(op.type == "Pack" and len(op.inputs) == 1 and op.get_attr("axis") == 0)


def _adds_second_axis(op: Any) -> bool:
    if op.type == "Reshape":
        return bool(op.outputs[0].shape.ndims == 2 and op.outputs[0].shape.as_list()[1] == 1)
    if op.type == "StridedSlice":
        return bool(op.get_attr("new_axis_mask") & 2)
    return bool(op.type == "ExpandDims" and constant_value(op.inputs[1]) == 1)


def _row_size(tensor: Any) -> int:
    """0 if that is not known, or if the first axis has one place and so may be a new one."""
    shape = tensor.shape
    return 0 if not shape.ndims or shape.as_list()[0] == 1 else shape[1:].num_elements() or 0
