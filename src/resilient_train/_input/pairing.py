"""Follows a guard's examples through the graph, to see what a skip would do further on.

This reads the finished graph, so it sees stock and patched code alike, and it costs nothing until a first fault.
"""

from typing import Any, Dict, Iterable, List, Set

from resilient_train._input.dataset_ops import Position, describe_op, row_of
from resilient_train._input.downstream import Dependence, Downstream
from resilient_train._tf.dataset_graph import kind_of
from resilient_train._tf.function_defs import OWN, called_names
from resilient_train._tf.graphs import PULLS


def follow(graph: Any, marker: str, op_name: str = "") -> Downstream:
    """What lies downstream of the nodes with ``marker`` in their names, or of the one named ``op_name``."""
    graph_def = graph.as_graph_def()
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

    moved: List[Dependence] = []
    errors_ignored = False
    for nodes in [list(graph_def.node)] + [library[key] for key in sorted(holders)]:
        body = _Body(nodes)
        marked = {node.name for node in nodes if carries(node)}
        reached = body.reached_from(marked)
        for node in (body.nodes[key] for key in sorted(reached) if OWN not in key):
            kind = kind_of(node.op)
            errors_ignored |= kind == "IgnoreErrors"
            position = row_of(kind).position if kind else None
            if kind == "Zip":
                position = Position.SPLIT if _is_shard(node, body, library) else position if _inputs(node)[1:] else None
            moved += [(position, describe_op(kind))] if position else []
        other = _other_stream(body, marked, reached)
        moved += [(Position.PARTNER, other)] if other else []
    return Downstream(moved=tuple(moved), errors_ignored=errors_ignored)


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
            if node.op == "MakeIterator":
                self.consumers.setdefault(node.name, []).append(inputs[1])
            elif node.op.startswith("QueueEnqueue"):
                self.consumers.setdefault(node.name, []).append(inputs[0])

    def reached_from(self, names: Iterable[str]) -> Set[str]:
        reached = set(names)
        pending = list(reached)
        while pending:
            fresh = set(self.consumers.get(pending.pop(), ())) - reached
            reached |= fresh
            pending.extend(fresh)
        return reached


def _is_shard(node: Any, body: _Body, library: Dict[str, List[Any]]) -> bool:
    """TensorFlow 1.12 shards by zipping with a range, and filtering on the remainder."""
    consumers = [body.nodes[name] for name in body.consumers.get(node.name, ())]
    return bool(consumers) and all(
        consumer.op == "FilterDataset"
        and {"FloorMod", "Equal"} <= {inner.op for inner in library[consumer.attr["predicate"].func.name]}
        for consumer in consumers
    )


def _other_stream(body: _Body, marked: Set[str], reached: Set[str]) -> str:
    """Another iterator, queue or reader, whose values are computed together with the marked examples."""
    for node in body.nodes.values():
        if node.op.startswith(PULLS) and node.name not in reached:
            fed = body.reached_from([node.name])
            joints = [body.nodes[name] for apart in fed - reached for name in body.consumers.get(apart, ())]
            # In a queue or at a Merge, whole examples take turns.
            joints = [n for n in joints if n.name in reached and not n.op.endswith(("Queue", "QueueV2", "Merge"))]
            if joints and marked.isdisjoint(fed):
                return "the separate stream " + node.name
    return ""
