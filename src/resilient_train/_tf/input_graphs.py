"""What can be told of an input from its graph, without running it: whether it ends, and which files it opens."""

import os
import re
from typing import Any, Dict, Iterator, List, Optional

import numpy as np

from resilient_train._tf.core import tf
from resilient_train._tf.dataset_graph import seeds_of
from resilient_train._tf.function_defs import node_name
from resilient_train._tf.functions import PY_FUNC_OPS

Nodes = Dict[str, Any]

#: Each gives elements for as long as its first input does.
_FOLLOWERS = re.compile(
    r"(Experimental)?(Identity|(Parallel)?Map|MapAndBatch|(Padded|Parallel)?Batch|Unbatch|Shuffle|Prefetch|Filter|Cache"
    r"|Skip|Shard|Repeat|Take|Model|Optimize|Options|Finalize|Window|GroupByWindow|IgnoreErrors|FlatMap"
    r"|(Legacy)?(Parallel)?Interleave)(Dataset)?(V\d)?$"
)
#: Each gives the elements of its first input, or some of them.
_KEEPERS = re.compile(r"(Identity|Reshape|RandomShuffle|(Shuffle|Repeat|Prefetch|Shard|Cache|Options)Dataset(V\d)?)$")
#: Each opens the files in its first input.
_OPENERS = re.compile(r"(TFRecord|TextLine|FixedLengthRecord|(Experimental)?CSV)Dataset(V\d)?$|ReadFile$")


def _constant(nodes: Nodes, reference: str) -> Any:
    node = nodes.get(node_name(reference))
    return tf.make_ndarray(node.attr["value"].tensor) if node is not None and node.op == "Const" else None


class InputGraph:
    def __init__(self, graph: Any) -> None:
        definition = graph.as_graph_def()
        self._nodes: Nodes = {node.name: node for node in definition.node}
        self._functions = {function.signature.name: function for function in definition.library.function}
        self._bodies = {name: {node.name: node for node in each.node_def} for name, each in self._functions.items()}
        self._runners = graph.get_collection(tf.GraphKeys.QUEUE_RUNNERS)

    def _all(self) -> Iterator[Any]:
        for nodes in [self._nodes, *self._bodies.values()]:
            yield from ((nodes, node) for node in nodes.values())

    def _called(self, node: Any) -> List[str]:
        return [value.func.name for value in node.attr.values() if value.func.name in self._functions]

    @property
    def runs_python(self) -> bool:
        """Python code can end any input, by raising ``StopIteration``."""
        return any(node.op in PY_FUNC_OPS for _, node in self._all())

    @property
    def may_be_endless(self) -> bool:
        return any(self._repeats_for_ever(nodes, node) for nodes, node in self._all()) or self._queues_are_endless()

    def has_fixed_order(self, among_datasets: bool) -> bool:
        """Whether each session gets the same batches from the queues, and from the datasets too if that is asked."""
        threads = [len(runner.enqueue_ops) for runner in self._runners]
        free = r"RandomShuffleQueue" + (
            r"|(Shuffle|Generator|Sloppy|Interleave|Sampling).*Dataset" if among_datasets else ""
        )
        has_free_list = bool(threads) and any(n.op == "RandomShuffle" and not seeds_of(n) for n in self._nodes.values())
        return max(threads, default=1) == 1 and not (
            has_free_list or any(re.search(free, n.op) for _, n in self._all())
        )

    def why_endless(self) -> str:
        """Empty unless all that the graph takes its input from is known never to end."""
        iterators = [node for node in self._nodes.values() if node.op in ("MakeIterator", "OneShotIterator")]
        if self._runners and not self._queues_are_endless():
            return ""
        if not all(self._is_endless(self._nodes, node) for node in iterators):
            return ""
        return "Dataset.repeat() has no count" if iterators else "num_epochs is None" * bool(self._runners)

    @staticmethod
    def _repeats_for_ever(nodes: Nodes, node: Any) -> bool:
        at = {"RepeatDataset": 1, "ShuffleAndRepeatDataset": 4, "ShuffleAndRepeatDatasetV2": 4}.get(node.op)
        count = None if at is None else _constant(nodes, node.input[at])
        return count is not None and count < 0

    def _is_endless(self, nodes: Nodes, node: Any) -> bool:
        if node is None or self._repeats_for_ever(nodes, node):
            return node is not None
        inputs = (
            self._is_endless(nodes, nodes.get(node_name(each))) for each in node.input if not each.startswith("^")
        )
        if node.op in ("ZipDataset", "ConcatenateDataset"):
            return all(inputs) if node.op == "ZipDataset" else any(inputs)
        if node.op == "TakeDataset" and _constant(nodes, node.input[1]) != -1:
            return False
        if node.op == "OneShotIterator" or "FlatMap" in node.op or "Interleave" in node.op:
            for name in self._called(node):
                body = self._bodies[name]
                if any(
                    self._is_endless(body, body.get(node_name(each))) for each in self._functions[name].ret.values()
                ):
                    return True
        return (node.op == "MakeIterator" or bool(_FOLLOWERS.match(node.op))) and next(inputs, False)

    def _queues_are_endless(self) -> bool:
        feeders = [feed for runner in self._runners for feed in getattr(runner, "_feed_fns", None) or ()]
        is_counted = any(node.op.endswith("CountUpTo") for node in self._nodes.values())
        return bool(self._runners) and not is_counted and all(getattr(f, "_num_epochs", 0) is None for f in feeders)

    def patterns(self) -> List[str]:
        """The file patterns that are matched."""
        found = (self._strings(nodes, node.input[0]) for nodes, node in self._all() if node.op == "MatchingFiles")
        return [pattern for patterns in found for pattern in patterns]

    def files(self) -> List[str]:
        """The files that are opened by a name which is in the graph as it is."""
        found: List[str] = []
        for nodes, node in self._all():
            if _OPENERS.match(node.op):
                found += self._strings(nodes, node.input[0])
            elif node.op.startswith("InitializeTableFromTextFile"):
                found += self._strings(nodes, node.input[1])
            elif node.op.startswith("ReaderRead"):
                queue = node_name(node.input[1])
                for each in nodes.values():
                    if each.op.startswith("QueueEnqueueMany") and node_name(each.input[0]) == queue:
                        found += self._strings(nodes, each.input[1])
            elif "Dataset" in node.op:
                for index in (index for name in self._called(node) for index in self._opened_arguments(name)):
                    found += self._strings(nodes, node.input[0], index)
        return list(dict.fromkeys(found))

    def _opened_arguments(self, function: str) -> Iterator[int]:
        body = self._bodies[function]
        arguments = [argument.name for argument in self._functions[function].signature.input_arg]
        for node in body.values():
            nested = [index for name in self._called(node) for index in self._opened_arguments(name)]
            for index in [0] if _OPENERS.match(node.op) else nested if "Dataset" in node.op else []:
                source = self._source(body, node.input[0], index)
                if source is not None and node_name(source) in arguments:
                    yield arguments.index(node_name(source))

    @staticmethod
    def _source(nodes: Nodes, reference: str, index: int) -> Optional[str]:
        """The tensor whose values a tensor has, or one component of a dataset."""
        while node_name(reference) in nodes:
            node = nodes[node_name(reference)]
            if node.op in ("TensorSliceDataset", "TensorDataset"):
                if index >= len(node.input):
                    return None
                reference, index = node.input[index], 0
            elif _KEEPERS.match(node.op):
                reference = node.input[0]
            else:
                break
        return reference

    def _strings(self, nodes: Nodes, reference: str, index: int = 0) -> List[str]:
        source = self._source(nodes, reference, index)
        value = None if source is None else _constant(nodes, source)
        return [] if value is None else [os.fsdecode(each) for each in np.ravel(value) if isinstance(each, bytes)]
