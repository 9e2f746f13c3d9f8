"""The rewrites of TensorFlow's optimiser that change the order which a seeded ``shuffle`` gives."""

from typing import Any

from resilient_train._tf import function_defs
from resilient_train._tf.core import VERSION
from resilient_train._tf.dataset_graph import Node
from resilient_train._tf.datasets import Optimisations

#: Whether a shuffle makes an iterator for a further pass over its input, even if there is to be none.
SHUFFLE_RENEWS_INPUT = VERSION < (2, 10)
#: Whether the optimiser sees a dataset that a function uses from outside.
REWRITES_CAPTURED_DATASETS = VERSION < (2, 6)
_FUSED = {"ShuffleDataset": "ShuffleAndRepeatDataset", "ShuffleDatasetV3": "ShuffleAndRepeatDatasetV2"}
#: The argument of an op, and its value, with which the op changes nothing.
_NEUTRAL = {"Take": ("count", -1), "Skip": ("count", 0), "Repeat": ("count", 1), "Prefetch": ("buffer_size", 0)}


def is_dropped(node: Node, optimisations: Optimisations) -> bool:
    name, neutral = _NEUTRAL.get(node.kind if optimisations.drops_no_ops else "", ("", 0))
    return bool(name) and node.inputs[name][0].op.type == "Const" and max(node.value(name), -1) == neutral


def fused(repeat: Node, optimisations: Optimisations) -> Node:
    """The op as the optimiser would leave it."""
    if repeat.kind != "Repeat" or not optimisations.fuses_shuffle_and_repeat or is_dropped(repeat, optimisations):
        return repeat
    (shuffle,) = repeat.upstream
    while is_dropped(shuffle, optimisations):
        (shuffle,) = shuffle.upstream
    op = _FUSED.get(shuffle.op)
    if not op:
        return repeat
    attrs = {name: value for name, value in shuffle.attrs.items() if function_defs.has_attr(op, name)}
    # The earliest releases overlook that the op would then shuffle anew in each pass.
    if not (shuffle.attrs["reshuffle_each_iteration"].b or "reshuffle_each_iteration" in attrs or VERSION < (1, 14)):
        return repeat
    return Node(op, attrs, dict(shuffle.inputs, count=repeat.inputs["count"]))


def stock_variant(node: Node, optimisations: Optimisations) -> Any:
    """The dataset without guards, in the order that it has in stock TensorFlow."""
    if all(fused(each, optimisations) is each for each in node.walk()):
        return node.stock()
    node = fused(node, optimisations)
    return node.build([stock_variant(each, optimisations) for each in node.upstream])
