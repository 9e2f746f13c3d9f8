"""Runs a step on a batch that is fed, up to where it would change the weights."""

from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import numpy as np

from resilient_train._tf import graphs, tf
from resilient_train._tf.dataset_graph import create_op
from resilient_train._tf.effects import Variables, written_by
from resilient_train._tf.functions import fits_py_func
from resilient_train._tf.streams import Stage

_ENQUEUES = ("QueueEnqueue", "Stage", "Horovod", "Collective", "Nccl", "Accumulator", "SparseAccumulator", "Write")


class Column(NamedTuple):
    """One feature of a batch: a dense tensor, or the indices, the values and the shape of a sparse one."""

    tensors: List[Any]
    values: List[Any]

    def rows(self, chosen: Sequence[int], count: int) -> List[Any]:
        """The values for a batch of these rows, out of ``count``."""
        if len(self.values) == 1:
            return [self.values[0][list(chosen)] if np.shape(self.values[0])[:1] == (count,) else self.values[0]]
        indices, values, shape = self.values
        places = [np.flatnonzero(indices[:, 0] == row) for row in chosen]
        taken = np.concatenate(places)
        moved = indices[taken]
        moved[:, 0] = np.repeat(np.arange(len(chosen)), [len(each) for each in places])
        return [moved, values[taken], np.append(len(chosen), shape[1:])]


class LastDelivery:
    """Reads back what an iterator has given last. ``stage`` holds that, behind its tags."""

    def __init__(self, pull: Any, stage: Stage, device: str) -> None:
        self._tensors: List[List[Any]] = []
        self._fetches: List[List[Any]] = []
        self.is_whole = True
        with graphs.unfinalized(pull.graph), pull.graph.as_default(), tf.control_dependencies(None), tf.device(device):
            self._size = stage.size()
            self._tags, *staged = stage.peek(0)
            for output, value in zip(pull.outputs, staged):
                sparse = [op for op in output.consumers() if op.type == "DeserializeSparse"]
                if fits_py_func(output):
                    self._tensors.append([output])
                    self._fetches.append([value])
                elif len(sparse) == len(output.consumers()) == 1:
                    types = [tensor.dtype for tensor in sparse[0].outputs]
                    self._tensors.append(list(sparse[0].outputs))
                    self._fetches.append(create_op(sparse[0].type, [value], types, dict(sparse[0].node_def.attr)))
                else:
                    self.is_whole = False

    def read(self, session: Any) -> Optional[Any]:
        """The tags and the columns. None if nothing has been delivered, or if it cannot be fed."""
        if not (self.is_whole and session.run(self._size)):
            return None
        tags, values = session.run([self._tags, self._fetches])
        return tags, list(map(Column, self._tensors, values))


class Probe:
    """The part of a step that depends on ``pull``, and comes before the optimizer.

    Attributes:
        changes_state: Whether it writes to some other variable, or takes from another input. Then the session
            must not train or save afterwards.
    """

    def __init__(self, pull: Any, fetches: Sequence[Any]) -> None:
        variables = Variables(pull.graph)
        variables.effects([])
        kept = {variable.op.name for variable in pull.graph.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES)}
        kept.add(variables.global_step)
        wanted = graphs.ops_of(pull.graph, fetches)
        step = graphs.ops_before(wanted, graphs.is_pull)
        barred = graphs.ops_after(
            step, [op for op in step if op.type.startswith(_ENQUEUES) or not kept.isdisjoint(written_by(op))]
        )
        live = graphs.ops_after(step, [pull]) - barred - {pull}
        live = {op for op in live if op.type != "DeserializeSparse" and not graphs.in_control_flow(op)}
        self._ops = [op for op in live if pull.graph.is_fetchable(op) and not op.type.endswith(("Switch", "Enter"))]
        self._numbers = [
            tensor
            for op in self._ops
            for tensor in op.outputs
            if tensor.dtype.is_floating and (op in wanted or not barred.isdisjoint(tensor.consumers()))
        ]
        needed = graphs.ops_before(self._ops, graphs.is_pull)
        self.changes_state = any(written_by(op) or (graphs.is_pull(op) and op is not pull) for op in needed)
        #: A control dependency would take a batch from the iterator although its values are fed.
        self.changes_state |= any(pull in op.control_inputs for op in needed)

    def run(self, session: Any, feeds: Dict[Any, Any], wants_numbers: bool) -> List[Any]:
        """Returns the losses and the gradients, if they are wanted."""
        return list(session.run([self._ops, self._numbers * wants_numbers], feeds)[1])
