"""Placeholders for the values that are fed in a healthy run.

In TensorFlow 1, Grappler leaves out many rewrites of a run in which any other kind of op is fed. Those rewrites round
differently, as when a division becomes a product.
"""

from typing import Any, Dict, List, Sequence

from resilient_train._tf import graphs
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.core import tf
from resilient_train._tf.function_defs import OWN
from resilient_train._tf.stock_graph import change_input
from resilient_train._tf.streams import claimed
from resilient_train._tf.tagged_queues import beside


class _Placeholders(Dict[int, Any]):
    """By the number of an op's output: its placeholder, as read by an ``Identity``.

    That is the op which ``calls.runner`` keeps from Grappler, so the script's own ops are rewritten as in stock.
    """


def _uses(goal: Any, tensor: Any) -> List[Any]:
    needed = set(graphs.ops_before([goal], graphs.is_input_op))
    return [op for op in dict.fromkeys(tensor.consumers()) if op in needed]


def add_placeholders(goal: Any, tensors: Sequence[Any]) -> None:
    """Between the tensors and their uses on the way to the op ``goal``. No session may have seen those."""
    for tensor in tensors:
        known = attached_or_new(tensor.op, _Placeholders)
        if tensor.value_index not in known:
            with beside(tensor.op), tf.name_scope(OWN + "fed"):
                known[tensor.value_index] = tf.identity(claimed(tensor, tensor.shape))
        read = known[tensor.value_index]
        for op in _uses(goal, tensor):
            for index, each in enumerate(list(op.inputs)):
                if each is tensor and op is not read.op.inputs[0].op:
                    change_input(op, index, read)


def to_feed(goal: Any, tensor: Any) -> Any:
    """Its placeholder, if ``goal`` needs it only through that."""
    read = attached_or_new(tensor.op, _Placeholders).get(tensor.value_index)
    return read.op.inputs[0] if read is not None and {read.op.inputs[0].op} >= set(_uses(goal, tensor)) else tensor
