"""Follows a guard's examples through the graph, to see what a skip would do further on.

This reads the finished graph, so it sees stock and patched code alike.
"""

import re
from typing import Any, Dict, Iterable, Iterator, List, Set, Tuple

from resilient_train._input.dataset_ops import Position, describe_op, row_of
from resilient_train._input.downstream import Dependence, Downstream
from resilient_train._tf import graphs, stock_graph
from resilient_train._tf.dataset_graph import kind_of
from resilient_train._tf.function_defs import OWN, called_names
from resilient_train._tf.functions import is_python_source, used_py_funcs
from resilient_train._tf.tagged_queues import batch_length, takes_many
from resilient_train._tf.transaction import SCOPE


def follow(graph: Any, marker: str, op_name: str = "") -> Downstream:
    """What lies downstream of the nodes with ``marker`` in their names, or of the one named ``op_name``."""
    graph_def = stock_graph.as_it_is(graph)
    library = {function.signature.name: list(function.node_def) for function in graph_def.library.function}
    holders: Set[str] = set()  # The functions that the marked examples come out of.

    def carries(node: Any) -> bool:
        return (
            (bool(marker) and marker in node.name) or node.name == op_name or not holders.isdisjoint(called_names(node))
        )

    while True:
        more = {key for key, nodes in library.items() if key not in holders and any(map(carries, nodes))}
        if not more:
            break
        holders |= more

    found, top = Downstream(), [node for node in graph_def.node if not node.name.startswith(SCOPE)]
    for nodes in [top] + [library[key] for key in sorted(holders)]:
        body = _Body(nodes)
        marked = {node.name for node in nodes if carries(node)}
        reached = body.reached_from(marked)
        moved: List[Dependence] = []
        for node in (body.nodes[key] for key in sorted(reached) if OWN not in key):
            kind = kind_of(node.op)
            position = row_of(kind).position if kind else None
            if kind == "Zip":
                position = Position.SPLIT if _is_shard(node, body, library) else position if _inputs(node)[1:] else None
            moved += [(position, describe_op(kind))] if position else []
            found = found._replace(errors_ignored=found.errors_ignored or kind == "IgnoreErrors")
        for other, is_in_input in _other_streams(body, marked, reached):
            moved += [(Position.PARTNER, other)] if is_in_input or nodes is not top else []
            found = found._replace(joined_with=(*found.joined_with, other))
        work = _work_of_runners(body, reached)
        moved += [(Position.PARTNER, "what Python gives at " + node.name) for node in work if is_python_source(node)]
        found = found._replace(moved=found.moved + tuple(moved), python=found.python + used_py_funcs(work))
        if nodes is top:
            found = _with_consumers(found, graph, body, marked, reached)
    return found


def _with_consumers(found: Downstream, graph: Any, body: "_Body", marked: Set[str], reached: Set[str]) -> Downstream:
    holders = {name for name in reached if re.search("Iterator|Queue|^ReaderRead|^IdentityN", body.nodes[name].op)}
    dequeues = [graph.get_operation_by_name(name) for name in sorted(holders) if OWN not in name]
    sizes = [batch_length(op) or 0 for op in dequeues if op.type.startswith("QueueDequeue") and takes_many(op)]
    earlier = graphs.reached(marked, lambda name: body.producers.get(name, ()))
    queues = {name for name in earlier if body.nodes[name].op.endswith(("Queue", "QueueV2"))}
    return found._replace(consumers=frozenset(holders), queues=frozenset(queues), batch_size=max(sizes, default=0))


def _inputs(node: Any) -> List[str]:
    return [name.partition(":")[0] for name in node.input if not name.startswith("^")]


class _Body:
    """The nodes of a graph or a function, with the edges along which examples travel."""

    def __init__(self, nodes: List[Any]) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.consumers: Dict[str, List[str]] = {}
        for node in nodes:
            inputs = [] if node.op == "MergeSummary" else _inputs(node)
            for name in inputs[node.op.startswith("QueueEnqueue") :]:  # Nothing comes out of a queue that way.
                self.consumers.setdefault(name, []).append(node.name)
            if node.op in ("MakeIterator", "MultiDeviceIteratorInit"):
                self.consumers.setdefault(node.name, []).append(inputs[1])
            elif node.op.startswith("QueueEnqueue"):
                self.consumers.setdefault(node.name, []).append(inputs[0])
        self.producers: Dict[str, List[str]] = {}
        for name, consumers in self.consumers.items():
            for consumer in consumers if name in self.nodes else ():
                self.producers.setdefault(consumer, []).append(name)

    def reached_from(self, names: Iterable[str]) -> Set[str]:
        return graphs.reached(names, lambda name: self.consumers.get(name, ()))


def _is_shard(node: Any, body: _Body, library: Dict[str, List[Any]]) -> bool:
    """TensorFlow 1.12 shards by zipping with a range, and filtering on the remainder."""
    consumers = [body.nodes[name] for name in body.consumers.get(node.name, ())]
    return bool(consumers) and all(
        consumer.op == "FilterDataset"
        and {"FloorMod", "Equal"} <= {inner.op for inner in library[consumer.attr["predicate"].func.name]}
        for consumer in consumers
    )


def _work_of_runners(body: _Body, reached: Set[str]) -> List[Any]:
    """The nodes between an input and a queue that the examples go into."""

    def is_input(name: str) -> bool:
        return graphs.is_input(body.nodes[name].op, name)

    found: Set[str] = set()
    for enqueue in sorted(name for name in reached if body.nodes[name].op.startswith("QueueEnqueue")):
        work = graphs.reached([enqueue], lambda name: () if is_input(name) else body.producers.get(name, ()))
        found |= work if any(map(is_input, work)) else set()
    return [body.nodes[name] for name in sorted(found)]


def _other_streams(body: _Body, marked: Set[str], reached: Set[str]) -> Iterator[Tuple[str, bool]]:
    """The inputs whose values are computed together with the marked examples, and whether that is before a queue."""
    for node in body.nodes.values():
        if node.op.startswith(graphs.INPUT_OPS) and node.name not in reached:
            fed = body.reached_from([node.name])
            joints = [body.nodes[name] for apart in fed - reached for name in body.consumers.get(apart, ())]
            # In a queue or at a Merge, whole examples take turns.
            names = [n.name for n in joints if n.name in reached and not n.op.endswith(("Queue", "QueueV2", "Merge"))]
            if names and marked.isdisjoint(fed):
                later = (body.nodes[name].op for name in body.reached_from(names))
                yield "the separate stream " + node.name, any(op.startswith(("QueueEnqueue", "MakeIt")) for op in later)
