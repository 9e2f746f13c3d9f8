"""The features of a batch, taken apart into rows and put together again."""

import itertools
from typing import Any, List, NamedTuple, Optional, Sequence

import numpy as np

from resilient_train._tf.functions import fits_py_func
from resilient_train._tf.step_graph import StepGraph

DENSE, SPARSE, RAGGED = range(3)
_DECODERS = {
    **dict.fromkeys(["DeserializeSparse", "DeserializeManySparse", "TakeManySparseFromTensorsMap"], SPARSE),
    "RaggedTensorFromVariant": RAGGED,
}


class Column(NamedTuple):
    """One tensor; the indices, the values and the shape of a sparse one; or the splits and values of a ragged one."""

    tensors: List[Any]
    kind: int = DENSE

    def length(self, values: Sequence[Any]) -> Optional[int]:
        if self.kind == DENSE:
            return len(values[0]) if np.ndim(values[0]) else None
        return int(values[2][0]) if self.kind == SPARSE else len(values[0]) - 1

    def rows(self, values: Sequence[Any]) -> List[List[Any]]:
        """Each is a list of arrays."""
        if self.kind == DENSE:
            return [[values[0][row : row + 1]] for row in range(len(values[0]))]
        if self.kind == SPARSE:
            indices, numbers, shape = values
            places = [indices[:, 0] == row for row in range(shape[0])]
            return [[indices[place, 1:], numbers[place], shape[1:]] for place in places]
        rows = []
        for row in range(len(values[0]) - 1):
            start, stop, lengths = row, row + 1, []
            for splits in values[:-1]:
                lengths.append(np.diff(splits[start : stop + 1]))
                start, stop = splits[start], splits[stop]
            rows.append([*lengths, values[-1][start:stop]])
        return rows

    def joined(self, rows: Sequence[List[Any]]) -> List[Any]:
        """The values for a batch of these rows. Dense ones of several shapes are padded with zeros."""
        parts = list(zip(*rows))
        if self.kind == DENSE:
            return [np.concatenate(_padded(parts[0]))]
        if self.kind == SPARSE:
            numbers = np.repeat(np.arange(len(rows)), list(map(len, parts[1])))
            indices = np.column_stack([numbers, np.concatenate(parts[0])])
            return [indices, np.concatenate(parts[1]), np.append(len(rows), np.max(parts[2], 0))]
        splits = [np.fromiter(itertools.accumulate([0, *np.concatenate(each)]), np.int64) for each in parts[:-1]]
        return [*splits, np.concatenate(parts[-1])]


def _padded(arrays: Sequence[Any]) -> Sequence[Any]:
    shapes = {array.shape for array in arrays}
    if len(shapes) == 1:
        return arrays
    padded = [np.full(np.max(list(shapes), 0), b"" if a.dtype == object else 0, a.dtype) for a in arrays]
    for target, array in zip(padded, arrays):
        target[tuple(map(slice, array.shape))] = array
    return padded


def columns_of(step: StepGraph, input_op: Any) -> Optional[List[Optional[Column]]]:
    """One for each output, or None for one that the step does not use. None if one cannot be fed."""
    columns: List[Optional[Column]] = []
    for output in input_op.outputs:
        uses = step.consumers.get(output, [])
        if uses and all(use.type in _DECODERS for use in uses):
            if len(uses) > 1:
                return None
            columns.append(Column(list(uses[0].outputs), _DECODERS[uses[0].type]))
        elif fits_py_func(output) and step.graph.is_feedable(output):
            columns.append(Column([output]))
        elif uses:
            return None
        else:
            columns.append(None)
    return columns
