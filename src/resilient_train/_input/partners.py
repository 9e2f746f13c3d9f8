"""Reads from the ops of one run what it does with its batches, and what meets their rows by position."""

import collections
from typing import Any, DefaultDict, Dict, FrozenSet, Iterable, List, Set, Tuple

from resilient_train._input.batch_axis import INDEXING, SUMS, reduces_all, regrouping
from resilient_train._input.map_fn import ROW_WISE
from resilient_train._rules import Purpose
from resilient_train._tf import graphs, tf, undo
from resilient_train._tf.core import constant_value
from resilient_train._tf.effects import VARIABLE_OPS, Variables
from resilient_train._tf.functions import PY_FUNC_OPS
from resilient_train._tf.holding import EFFECTS, REPORTS
from resilient_train._tf.step_graph import SHAPE_OPS, StepGraph

#: A batch that has only passed these has been read, and no more.
_READING = ROW_WISE | frozenset(
    "DeserializeManySparse TakeManySparseFromTensorsMap RaggedTensorFromVariant IdentityN Pack StridedSlice Slice "
    "Transpose Unpack Split ConcatV2 ResizeBilinear ResizeNearestNeighbor".split()
)
#: These combine no rows of one argument with those of another.
_NEUTRAL = ("Merge", "RefMerge", "MergeSummary", "IdentityN", "Switch", "RefSwitch", "Assert", "StringFormat")
_CUTTING = ("Split", "Slice", "StridedSlice", "Unpack", "DynamicPartition")


def purpose_of(step: StepGraph) -> Tuple[Purpose, bool]:
    """Of a run that does not train, and whether it gives a number for each batch."""
    read = step.computed_from(step.batch, lambda op: op.type in _READING and not _has_variable(step, op))
    results = [each for each in step.fetched if each in step.of_batch and each not in read]
    with_rows = step.computed_from(step.batch, lambda op: not reduces_all(op))
    if any(each in with_rows and each.shape.ndims != 0 for each in results):
        return Purpose.PREDICTS, False
    gives_numbers = any(each.dtype != tf.string for each in results) and not step.writes
    return (Purpose.MAKES_METRICS if results or step.writes else Purpose.READS), gives_numbers


def _has_variable(step: StepGraph, op: Any) -> bool:
    others = [tensor.op for tensor in step.inputs[op] if tensor not in step.of_batch]
    return any(each.type in VARIABLE_OPS for each in step.before(others))


class Partners:
    """An origin is an op that takes from an input, or a tensor that is fed an array."""

    def __init__(self, step: StepGraph, purpose: Purpose) -> None:
        self._step = step
        origins = {op: list(op.outputs) for op in step.input_ops + step.loaders}
        origins.update({tensor: [tensor] for tensor, size in step.fed.items() if size is not None})
        self._reach = {origin: step.computed_from(tensors) for origin, tensors in origins.items()}
        #: For each origin, the others that it meets.
        self.others: DefaultDict[Any, Set[Any]] = collections.defaultdict(set)
        if len(origins) > 1:
            self._find_meetings(purpose)
        self._by_counter = self._find_counted()
        self._regroupings: Dict[Tuple[Any, int], List[str]] = {}

    def in_model(self, origin: Any, batch_size: int) -> List[str]:
        """What goes by position although it is no other origin."""
        found = [op for op in self._by_counter if not self._reach[origin].isdisjoint(self._step.inputs[op])]
        names = ["a tensor that goes by the step or a counter, at {}".format(op.name) for op in found[:1]]
        if batch_size != 1 and (origin, batch_size) not in self._regroupings:
            tensors = list(getattr(origin, "outputs", [origin]))
            self._regroupings[origin, batch_size] = regrouping(self._step, tensors, batch_size)
        return names or self._regroupings.get((origin, batch_size), [])

    def _origins_of(self, tensor: Any) -> FrozenSet[Any]:
        return frozenset(origin for origin, reach in self._reach.items() if tensor in reach)

    def _combining(self) -> Iterable[Any]:
        step = self._step
        passive = (*SHAPE_OPS, *_NEUTRAL)
        return (
            op
            for op in step.ops
            if len(step.inputs[op]) > 1 and op.type not in passive and not op.type.startswith(EFFECTS + REPORTS[:2])
            if op not in step.writes or graphs.is_call(op) or "Scatter" in op.type
        )

    def _find_meetings(self, purpose: Purpose) -> None:
        step = self._step
        weights = Variables.of(step.graph).weights if purpose in (Purpose.TRAINS, Purpose.MAKES_METRICS) else ()
        modelled = step.computed_from(
            op.outputs[0] for op in step.ops if op.type in VARIABLE_OPS and op.name in weights
        )
        for op in self._combining():
            given = {tensor: origins for tensor in step.inputs[op] for origins in [self._origins_of(tensor)] if origins}
            if (
                len(set(given.values())) > 1
                and not (op.type in SUMS and modelled.issuperset(given))
                and not self._only_stacks(op)
            ):
                self._join(frozenset().union(*given.values()))
        results = [each for each in step.fetched if not getattr(each, "op", each).type.endswith("Summary")]
        fetched = set(filter(None, map(self._origins_of, results)))
        is_one_number = purpose is Purpose.MAKES_METRICS and len(fetched) == 1
        if purpose is not Purpose.TRAINS and not is_one_number:  # The caller gets them side by side.
            self._join(frozenset().union(*fetched).intersection(step.input_ops))

    def _only_stacks(self, op: Any) -> bool:
        """Whether it puts batches one below the other, as for sparse gradients, and nothing takes them apart again."""
        if op.type != "ConcatV2" or constant_value(op.inputs[-1]) != 0:
            return False
        return not any(each.op.type.startswith(_CUTTING) for each in self._step.computed_from(op.outputs))

    def _join(self, origins: FrozenSet[Any]) -> None:
        for origin in origins:
            self.others[origin] |= origins - {origin}

    def _find_counted(self) -> List[Any]:
        """The ops at which the batch meets something that a counter has picked or made."""
        step, name = self._step, Variables.of(self._step.graph).global_step
        written = {each for found in step.writes.values() for each in found if 0 < (undo.size_of(each) or 0) <= 8}
        weights = Variables.of(step.graph).weights
        counters = [op for op in step.ops if op.name == name or (op in written and op.name not in weights)]
        starts = [tensor for op in counters for tensor in op.outputs]
        starts += [tensor for op, found in step.writes.items() if set(found) <= set(counters) for tensor in op.outputs]
        starts += [tensor for tensor, size in step.fed.items() if size is None and tensor.dtype != tf.string]
        python = [t for op in step.ops if op.type in PY_FUNC_OPS for t in op.outputs if t not in step.of_batch]

        def is_foreign(op: Any) -> bool:
            return step.of_batch.isdisjoint(op.outputs) and not op.type.startswith("Stateless")

        counted = step.computed_from(starts, is_foreign)
        picks = [t for t in counted if t.dtype.is_integer and t.shape.ndims != 0 and t not in starts]
        picks += [t for t in counted if t.op.type in INDEXING and not counted.isdisjoint(step.inputs.get(t.op, ())[1:])]
        # The gradient of a product repeats its factor, which is judged where the product is.
        picked = step.computed_from(picks + python, lambda op: is_foreign(op) and not _is_gradient_of_product(op))

        def goes_by_position(op: Any, tensor: Any) -> bool:
            is_factor = op.type == "Mul" and tensor.dtype.is_floating and tensor.shape.ndims == 0
            is_number = tensor.dtype.is_integer and tensor in counted and op.type not in PY_FUNC_OPS
            return (
                tensor.dtype != tf.bool and tensor not in step.of_batch and (is_number or tensor in picked) > is_factor
            )

        meeting = (op for op in self._combining() if not step.of_batch.isdisjoint(step.inputs[op]))
        return [op for op in meeting if any(goes_by_position(op, tensor) for tensor in step.inputs[op])]


def _is_gradient_of_product(op: Any) -> bool:
    return bool(op.type == "Mul" and "_grad/" in op.name)


def describe_origin(origin: Any) -> str:
    return ("the separate stream " if isinstance(origin, tf.Operation) else "the fed array ") + origin.name


def rows_among(fed: Dict[Any, Any], origins: Iterable[Any], batch_size: int) -> List[Any]:
    """Those that can have a row for each example of a batch."""
    found = [each for each in origins if each not in fed or not fed[each] % (batch_size or 1)]
    return sorted(found, key=lambda origin: origin.name)
