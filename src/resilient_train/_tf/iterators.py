"""Finds the dataset behind an iterator's ``get_next``."""

import re
from typing import Any, Callable, Iterator, List

from resilient_train._tf import function_defs
from resilient_train._tf.dataset_graph import kind_of

_REGROUPS = re.compile("[Bb]atch|Window|FlatMap|Interleave")


def initializers_of(iterator: Any) -> List[Any]:
    """The script's."""
    makers = [op for each in iterator.outputs[:1] for op in each.consumers() if op.type == "MakeIterator"]
    return [op for op in makers if not op.name.startswith(function_defs.OWN)]


def datasets_behind(iterator: Any, initializer: Any, passes: Callable[[str], bool]) -> Iterator[Any]:
    """The ``NodeDef``s of the last ops of the dataset that an iterator reads, up to one whose kind ``passes`` refuses.

    ``initializer`` is the op that has started it. None will do where it has only one.
    """
    makers = [initializer] if initializer else initializers_of(iterator)
    find: Callable[[str], Any]
    if len(makers) == 1:
        name, find = makers[0].inputs[0].op.name, lambda name: iterator.graph.get_operation_by_name(name).node_def
    elif iterator.type == "OneShotIterator":
        factory = function_defs.find(iterator.node_def.attr["dataset_factory"].func.name, iterator.graph)
        name, find = function_defs.results_of(factory)[0][0], {node.name: node for node in factory.node_def}.__getitem__
    else:
        return
    while True:
        node = find(function_defs.node_name(name))
        yield node
        if not (node.op == "Identity" or passes(kind_of(node.op))):
            return
        name = node.input[0]


def ends_with_batch(iterator: Any, initializer: Any) -> bool:
    """Whether its dataset batches, and takes no element apart after that."""
    nodes = datasets_behind(iterator, initializer, lambda kind: bool(kind) and not _REGROUPS.search(kind))
    return any("Batch" in kind_of(node.op) or "GroupByWindow" in node.op for node in nodes)
