"""A queue runner's op, cut in two: all that takes from a reader, a queue or an iterator, and the user's work."""

import collections
from typing import Any, List, NamedTuple

from resilient_train._tf import graphs
from resilient_train._tf.dataset_graph import seeds_of
from resilient_train._tf.functions import fits_py_func

_PLUMBING = ("Const", "Identity", "NoOp", "QueueEnqueue", "FIFOQueue", "PaddingFIFOQueue", "RandomShuffleQueue")
_WRITES = ("Assign", "Apply", "Scatter", "Accumulator")


class Halves(NamedTuple):
    input_ops: List[Any]
    #: The runner's op comes first.
    ops: List[Any]

    @classmethod
    def of(cls, op: Any) -> "Halves":
        found = graphs.ops_before([op], graphs.is_input_op)
        return cls(
            [each for each in found if graphs.is_input_op(each)],
            [each for each in found if not graphs.is_input_op(each)],
        )

    @property
    def has_work(self) -> bool:
        return not all(op.type.startswith(_PLUMBING) for op in self.ops)

    def on_examples(self) -> List[Any]:
        """The ops through which values pass on their way from the input ops to the enqueue."""
        ops = set(self.ops)
        later = graphs.reached(
            self.input_ops, lambda op: (use for t in op.outputs for use in t.consumers() if use in ops)
        )
        earlier = graphs.reached(self.ops[:1], lambda op: (tensor.op for tensor in op.inputs if tensor.op in ops))
        return list((later & earlier).difference(self.ops[:1]))

    def why_not_cut(self) -> str:
        """Empty if the halves can run apart."""
        if any(word in op.type for op in self.ops for word in _WRITES if not op.type.startswith("TensorArray")):
            return "changes variables"
        can_feed = all(fits_py_func(tensor) for input_op in self.input_ops for tensor in input_op.outputs)
        is_awaited = any(graphs.is_input_op(before) for op in self.ops for before in op.control_inputs)
        if is_awaited or not can_feed or any(map(graphs.in_control_flow, self.input_ops)):
            return "reads under a condition or in a loop, or reads values that cannot be fed"
        return ""

    def twins(self) -> List[Any]:
        """The random ops that have the same seeds as another."""
        seeds = collections.Counter(seeds_of(op.node_def) for op in self.ops)
        return [op for op in self.ops if seeds_of(op.node_def) and seeds[seeds_of(op.node_def)] > 1]

    def run_first(self) -> List[Any]:
        """The tensors that go before the example is taken: a skip must spend both twins, and a count may end all."""
        return [
            op.outputs[0]
            for op in self.twins() + [op for op in self.ops if op.type.endswith("CountUpTo")]
            if op.graph.is_feedable(op.outputs[0])
            and not (graphs.in_control_flow(op) or any(map(graphs.is_input_op, graphs.ops_before([op]))))
            and not any(op in each.control_inputs for each in self.ops)
        ]
