"""Tells the tensors that hold a value for each place of a batch, whichever example is there."""

from typing import Any, Dict, FrozenSet, Iterable, List, Set

import numpy as np

from resilient_train._tf import graphs, tf
from resilient_train._tf.core import constant_value

#: These give values that differ along their first axis, as a constant may.
COUNTING = ("Range", "LinSpace", "Cumsum", "ConcatV2", "Pack")
_KEEPING_AXIS = ("Tile", "OneHot", "ExpandDims", "Reshape", "Squeeze", "Slice", "StridedSlice", "Switch", "Enter")
#: Of row numbers, these make row numbers or offsets.
_LINEAR = frozenset("Identity Cast StopGradient Add AddV2 Sub Mul Range OneHot ExpandDims Reshape Const".split())
_BY_ELEMENT = frozenset(
    "Identity Cast StopGradient Add AddV2 Sub Mul Neg Pow RealDiv Div FloorDiv TruncateDiv FloorMod Mod TruncateMod "
    "Floor Round Minimum Maximum Equal NotEqual Less LessEqual Greater GreaterEqual LogicalNot LogicalAnd LogicalOr "
    "Select SelectV2 BitwiseAnd BitwiseXor AsString ConcatV2 Pack".split()
)


class PlaceValues:
    """Args:
    of_batch: The tensors whose values depend on the examples, or are fed.
    batch_size: 0 if it is not known.
    outer: For the arguments of a function, the tensors from outside that they stand for.
    """

    def __init__(self, of_batch: Set[Any], batch_size: int, outer: Dict[Any, Any]) -> None:
        self._of_batch, self._batch_size, self._outer = of_batch, batch_size, outer

    def __contains__(self, tensor: Any) -> bool:
        if tensor in self._of_batch or not tensor.shape.ndims:
            return False
        length = tensor.shape.as_list()[0]
        is_as_long = length == self._batch_size > 1 or (length is None and self._counts_rows(tensor))
        return is_as_long and any(map(self._differs, self._made_of(tensor)))

    def are_row_numbers(self, tensor: Any) -> bool:
        """Those, and a matrix of all pairs, say which row is which in any order."""

        def is_even(each: Any) -> bool:
            value = constant_value(each) if each.op.type == "Const" else None
            if each.op.type == "StridedSlice":
                return bool(np.all(np.equal(constant_value(each.op.inputs[3]), 1)))
            if value is None or value.dtype == object:
                return each.op.type in _LINEAR or each in self._outer
            return value.shape[:1] == value.shape[1:2] or not np.diff(value.astype(float), 2, 0).any()

        return all(map(is_even, self._made_of(tensor)))

    def _made_of(self, tensor: Any) -> Set[Any]:
        """Those whose first axis becomes its own."""

        def inputs(each: Any) -> List[Any]:
            op = each.op
            if each in self._outer:
                return [self._outer[each]]
            if op.type in ("Gather", "GatherV2"):
                given = [op.inputs[1 if op.inputs[1].shape.ndims else 0]]
            elif op.type in _KEEPING_AXIS:
                given = [op.inputs[0]] if op.type != "StridedSlice" or not op.get_attr("shrink_axis_mask") & 1 else []
            else:
                is_alike = op.type in _BY_ELEMENT
                given = [t for t in op.inputs if is_alike and t.shape.ndims == each.shape.ndims - (op.type == "Pack")]
            is_flattened = op.type == "Reshape" and each.shape.ndims == 1
            rows = [t for t in given if t.shape.ndims and t not in self._of_batch]
            return [t for t in rows if t.shape.as_list()[0] != 1] + (_tiled(rows) if is_flattened else [])

        return graphs.reached([tensor], inputs)

    def _differs(self, tensor: Any) -> bool:
        op = tensor.op
        if op.type == "Const":
            value = tf.make_ndarray(op.get_attr("value"))
            return bool((value != value[:1]).any())
        if op.type in ("ConcatV2", "Pack"):
            parts = list(op.inputs)[: -1 if op.type == "ConcatV2" else None]
            axis = constant_value(op.inputs[-1]) if op.type == "ConcatV2" else op.get_attr("axis")
            return bool(axis == 0) and len(set(map(self._recipe, parts))) > 1
        return op.type in COUNTING

    def _recipe(self, tensor: Any) -> FrozenSet[Any]:
        """The ops and constants that go into it. A loop over the rows has the same for each."""
        ops = {each.op for each in self._before(tensor)}
        return frozenset(op.get_attr("value").SerializeToString() if op.type == "Const" else op.type for op in ops)

    def _before(self, tensor: Any) -> Set[Any]:
        return graphs.reached([tensor], lambda each: [t for t in each.op.inputs if t not in self._of_batch])

    def _counts_rows(self, tensor: Any) -> bool:
        """Whether it is worked out from the length of the batch."""

        def takes_length(op: Any) -> bool:
            is_first = op.type == "StridedSlice" and np.array_equal(constant_value(op.inputs[1]), [0])
            measure = op.inputs[0].op if is_first else op
            return measure.type == ("Shape" if is_first else "Size") and measure.inputs[0] in self._of_batch

        return any(takes_length(each.op) for each in self._before(tensor))


def _tiled(tensors: Iterable[Any]) -> List[Any]:
    """The vectors behind rows that are repeated. Once those are flattened, they take turns along the first axis."""

    def inputs(each: Any) -> List[Any]:
        return list(each.op.inputs)[:1] if each.op.type in ("Tile", "ExpandDims", "StridedSlice", "Reshape") else []

    return [each for each in graphs.reached(tensors, inputs) if each.shape.ndims == 1]
