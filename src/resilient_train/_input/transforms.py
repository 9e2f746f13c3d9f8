"""Rebuilds the ops of a stock dataset on rows, each according to its row in ``dataset_ops``.

The way up tells each op what lies below it. The way down builds the streams.
"""

import collections
from typing import Any, Callable, Dict, List, Optional, Sequence, Set, Tuple

import numpy as np

from resilient_train._input import caching, combining, expanding, mapping, sources
from resilient_train._input.batching import Batcher, held_through
from resilient_train._input.dataset_ops import Identity, Position, describe_op, row_of
from resilient_train._input.downstream import Downstream
from resilient_train._input.file_sources import FileSource
from resilient_train._input.generators import GeneratorSource
from resilient_train._input.map_fn import python_in
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.pipeline_info import (
    FILE_KINDS,
    functions_of,
    has_last_choice,
    is_alike_when_remade,
    is_endless,
    is_repeatable,
    is_unseeded,
)
from resilient_train._input.record_dataset import RecordStream
from resilient_train._input.rows import Rows
from resilient_train._tf import tf
from resilient_train._tf.dataset_graph import Node
from resilient_train._tf.datasets import Optimisations
from resilient_train._tf.functions import Layout, py_call
from resilient_train._tf.shuffle_fusion import REWRITES_CAPTURED_DATASETS, fused, is_dropped, stock_variant
from resilient_train._tf.streams import INDEX, Stage, Stream, int64

_TURNS_BETWEEN_CHECKS = 64
_BATCHES = ("Batch", "PaddedBatch", "ParallelBatch")


class Rewriter:
    """Args:
    pipeline: Is told of the sources and of what stands in the way of a resume.
    optimisations: Those that TensorFlow would apply.
    guards_all: If not, only the chosen ops get guards, and the ops are built in place and not in a function.
    """

    def __init__(self, pipeline: Pipeline, optimisations: Optimisations, guards_all: bool) -> None:
        self.pipeline, self.optimisations, self.guards_all = pipeline, optimisations, guards_all
        self.stages: List[Stage] = []
        #: For the datasets that a function takes as arguments: their rows.
        self.given: Dict[Any, Rows] = {}
        self._shuffles = 0
        #: By their ids, the datasets that are made once for all their readers.
        self._shared: Set[int] = set()
        self._built: Dict[int, Tuple[Downstream, Rows]] = {}
        #: The last op, and the graph or the function in which it is built.
        self._root: Any = None
        self._home: Any = None

    def rows(self, node: Node, below: Downstream) -> Rows:
        """They have gaps exactly if ``below`` holds places."""
        self._root, self._home = self._root or node, self._home or tf.get_default_graph()
        build = self._for_several_readers if id(node.variant) in self._shared else self._rows
        return build(node, below).with_gaps(bool(below.held))

    def is_guarded(self, node: Node, below: Downstream) -> bool:
        return self.guards_all or node.is_chosen or below.is_nested

    def above(self, node: Node, below: Downstream) -> Downstream:
        """What lies below the op's inputs."""
        row = row_of(node.kind)
        keeps_order = row.position is not Position.ORDER or self.pipeline.info.is_deterministic
        position = Position.LIMIT if node.kind == "Take" and is_endless(node.upstream[0]) else row.position
        position, keeps_order = (Position.SPLIT, True) if has_last_choice(node) else (position, keeps_order)
        below = below.depending(position if keeps_order else None, describe_op(node.kind))
        below = below if row.passes_gaps else below.without_gaps()
        return below._replace(
            ends_early=below.ends_early or row.ends_early,
            is_repeated=below.is_repeated or "Repeat" in node.kind,
            has_unread_iterators=below.has_unread_iterators or (row.renews_input and below.is_repeated),
        )

    def may_begin_late(self, source: Node, below: Downstream) -> bool:
        """Whether an iterator of ``source`` may be made only when it is first read, as the faster guards do.

        Each iterator of a shuffle takes the next seeds, whether or not it is read.
        """
        is_seeded = self.pipeline.info.is_deterministic and any("Shuffle" in each.kind for each in source.walk())
        return not (is_seeded and below.has_unread_iterators)

    def _rows(self, node: Node, below: Downstream) -> Rows:
        kind, row = node.kind, row_of(node.kind)
        if not kind:
            outer = Node.of(node.variant)
            if outer.kind:
                return self._captured(outer, below)
            return self.given.get(id(node.variant)) or self.untouched(node, below)
        is_wanted = any(self.is_guarded(each, below) for each in node.walk())
        if not (is_wanted and node.layout) or row.identity is Identity.SEALS:
            return self.untouched(node, below)
        if row.is_annotation or is_dropped(node, self.optimisations):
            return self.rows(node.upstream[0], below)
        below = below._replace(
            is_delivered=below.is_delivered and kind in (*_BATCHES, "MapAndBatch", "Prefetch", "Repeat")
        )
        if row.identity is Identity.STARTS:
            return self._source(node, below)
        build: Callable[..., Rows] = Rewriter._kept if row.identity is Identity.KEEPS else Rewriter.forgotten
        return _BY_KIND.get(kind, build)(self, node, below)

    def _captured(self, outer: Node, below: Downstream) -> Rows:
        """For a dataset that a function uses from outside."""
        if is_alike_when_remade(outer):
            return self._rows(outer, below)
        if below.parent is not None:
            raise ValueError("A function that expands an example uses a dataset with a seed or a cache from outside.")
        outside = self.optimisations, self._shared
        if not REWRITES_CAPTURED_DATASETS:
            self.optimisations = Optimisations(copies_for_each_reader=outside[0].copies_for_each_reader)
        if not (REWRITES_CAPTURED_DATASETS or self.optimisations.copies_for_each_reader):
            uses = collections.Counter(id(each.variant) for each in self._root.walk() if not is_alike_when_remade(each))
            self._shared = {key for key, count in uses.items() if count > 1}
        with self._home.as_default():  # Its iterators share a cache or their seeds, so it is made once, as in stock.
            rows = self.rows(outer, below._replace(is_repeated=True))
        self.optimisations, self._shared = outside
        return rows

    def _for_several_readers(self, node: Node, below: Downstream) -> Rows:
        """They share its cache, and take their seeds in the order in which they are made."""
        if id(node.variant) not in self._built:
            self._built[id(node.variant)] = below, self._rows(node, below._replace(has_unread_iterators=True))
        else:
            self.pipeline.learn(why_unknown="a dataset with a seed or a cache has two readers")
        first, rows = self._built[id(node.variant)]
        if (first.held, first.moved, first.python) != (below.held, below.moved, below.python):
            raise ValueError("A function uses a dataset with a seed or a cache, whose two readers differ. Use repeat.")
        return rows

    def untouched(self, node: Node, below: Downstream) -> Rows:
        """The stock dataset."""
        if not (node.layout or below.layout):
            raise TypeError("The elements of {} are not known.".format(node.op or "a dataset"))
        self._lose_identity(node, below)
        stream = Stream(stock_variant(node, self.optimisations), node.layout or below.layout)
        return Rows.untagged(stream)._replace(may_fail=True, shapes_may_differ=True, has_datasets=node.has_windows)

    def forgotten(self, node: Node, below: Downstream) -> Rows:
        """The op as it is, on the user's elements. Its own are numbered, if each pass is sure to give the same."""
        assert node.layout
        may_number = below.is_counted and below.is_named and not below.is_nested and self.guards_all
        is_numbered = may_number and tf.variant not in node.layout.types and is_repeatable(node)
        above = self.above(node, below).without_gaps()._replace(layout=None)
        if node.kind == "Window":
            above = below.without_gaps().depending(Position.PARTNER, describe_op(node.kind))._replace(layout=None)
        above = above._replace(is_counted=False, on_pass=()) if is_numbered else above
        above = above._replace(python=python_in(functions_of(node)) + below.python)
        parts = [self.rows(each, above) for each in node.upstream]
        if node.kind == "Window":
            stream = _whole_windows(node, *parts)
        else:
            stream = node.stream([part.plain() for part in parts], node.layout)
        if row_of(node.kind).drops_errors:
            stream = stream.with_errors_apart().then_call(self.pipeline.check_not_stopped)
        if is_numbered:
            rows = sources.renumbered(self.pipeline, stream, below).after(parts)
        else:
            self._lose_identity(node, below)
            rows = Rows.untagged(stream).after(parts)
        has_datasets = node.kind == "Window" or (tf.variant in node.layout.types and any(p.has_datasets for p in parts))
        return rows._replace(may_fail=True, shapes_may_differ=True, has_datasets=has_datasets)

    def _lose_identity(self, node: Node, below: Downstream) -> None:
        if below.is_counted:
            self.pipeline.learn(why_unknown="examples are not followed through " + describe_op(node.kind or "Foreign"))

    def _source(self, node: Node, below: Downstream) -> Rows:
        if node.kind in FILE_KINDS:
            return self._files(node, below)
        if below.parent is not None:
            tags = Stream.single([below.parent]).repeat()
            may_fail = row_of(node.kind).may_fail
            return Rows(Stream.zip([tags, node.as_stream()]), form=below.parent_form, may_fail=may_fail)
        if node.kind == "Generator":
            return GeneratorSource(self.pipeline, node, below).rows()
        if row_of(node.kind).may_fail:
            return self.untouched(node, below)
        is_one = node.kind == "Tensor" and not below.is_expanded
        if is_one or below.is_nested or not below.is_named:
            return Rows.untagged(node.as_stream())
        return sources.in_memory(self.pipeline, node, below)

    def _files(self, node: Node, below: Downstream) -> Rows:
        names = node.inputs["filenames"][0]
        paths = Stream.single([names]) if names.shape.ndims == 0 else Stream.slices([tf.reshape(names, [-1])])
        if node.kind == "TFRecord":
            return Rows(paths.flat_map(RecordStream(self.pipeline, below).of), bool(below.held))
        source = FileSource(self.pipeline, node, below)
        return Rows(paths.flat_map(source.of), bool(below.held), explainers=(source.explain,))

    def _kept(self, node: Node, below: Downstream) -> Rows:
        rows = self.rows(node.upstream[0], self.above(node, below))._replace(requeue=None)
        rows = rows._replace(may_fail=rows.may_fail or row_of(node.kind).may_fail)
        if not (self.guards_all and below.parent is None):
            return rows._replace(stream=node.stream([rows.stream], rows.stream.layout))
        count = node.inputs["count"] if "Repeat" in node.kind else []
        needs_seed = "seed" in node.inputs and is_unseeded(node) and below.needs_same_order
        if needs_seed and below.is_nested:
            self.pipeline.learn(why_unknown="an unseeded shuffle inside a function decides its split")
        changed = {"count": py_call(self.pipeline.repeat_count, count, INDEX)} if count else {}
        if not needs_seed or below.is_nested:
            return rows._replace(stream=node.stream([rows.stream], rows.stream.layout, **changed))
        self._shuffles += 1
        changes = "reshuffle_each_iteration" not in node.attrs or node.attrs["reshuffle_each_iteration"].b
        site = self._shuffles

        def seeded() -> Stream:
            seed = py_call(
                lambda *args: self.pipeline.progress.shuffle_seed(*args), [int64(site), tf.constant(changes)], INDEX
            )
            return node.stream([rows.stream], rows.stream.layout, seed=seed, **changed)

        return rows._replace(stream=Stream.later(seeded))

    def repeated(self, node: Node, below: Downstream) -> Rows:
        return self._kept(fused(node, self.optimisations), below)

    def ignoring_errors(self, node: Node, below: Downstream) -> Rows:
        """The user's own op would swallow the error that stops the run, again and again."""
        context = self.pipeline.context
        above = below.without_gaps()
        rows = self.rows(node.upstream[0], above._replace(errors_ignored=True, moved_by_script=above.moved))

        def until_stopped(_: int) -> Any:
            while context.errors.failure is None:
                yield [np.zeros(_TURNS_BETWEEN_CHECKS, np.int64)]

        turns = Stream.generate(until_stopped, [int64(0)], Layout([tf.int64], [tf.TensorShape([None])])).unbatch()
        stream = node.stream([Stream.choose(turns, [rows.stream])], rows.stream.layout).then_call(context.errors.check)
        return rows._replace(stream=stream, may_fail=False, explainers=(), requeue=None)

    def batched(
        self, node: Node, below: Downstream, takes_rows_back: bool = False, source: Optional[Node] = None
    ) -> Rows:
        source, size = source or node.upstream[0], node.value("batch_size")
        is_fused = self.optimisations.fuses_map_and_batch and node.kind == "Batch" and source.kind in mapping.MAPS
        reads_ahead = (is_fused or node.kind == "MapAndBatch") and not below.ends_early and not below.is_nested
        op = node.as_batch() if node.kind == "MapAndBatch" else node
        above = self.above(node, below)._replace(layout=None, is_batched_later=True, is_delivered=False)
        above = above._replace(extra_calls=int(size or 0) * reads_ahead)
        places = held_through(op, below)
        above = above._replace(held=places, moved=below.moved) if places else above
        batcher = Batcher(self.pipeline, op, self.rows(source, above), below)
        rows = batcher.in_place() if places else batcher.batches(takes_rows_back, self.may_begin_late(source, below))
        return rows._replace(stream=rows.stream.prefetch(1)) if reads_ahead else rows

    def mapped_and_batched(self, node: Node, below: Downstream) -> Rows:
        return self.batched(node, below, source=node.as_map())


def _whole_windows(node: Node, rows: Rows) -> Stream:
    """Those without a gap."""
    flagged = rows.stream.map(lambda _, *values: values)
    windows = node.stream([flagged], Layout.scalars(*[tf.variant] * len(flagged.layout.types)))

    def unless_gap(*variants: Any) -> Stream:
        flags = Stream(variants[-1], Layout.scalars(tf.bool)).batch(node.inputs["size"][0])
        return flags.flat_map(lambda kept: Stream.single(variants[:-1]).only_if(tf.reduce_all(kept)))

    return windows.flat_map(unless_gap)


def _each(kinds: Sequence[str], build: Callable[..., Rows]) -> Dict[str, Callable[..., Rows]]:
    return dict.fromkeys(kinds, build)


_BY_KIND: Dict[str, Callable[..., Rows]] = {
    **_each([*mapping.MAPS, *mapping.FILTERS], mapping.mapped),
    **_each(_BATCHES, Rewriter.batched),
    **_each(["FlatMap", "Interleave", "ParallelInterleave", "LegacyParallelInterleave"], expanding.expanded),
    **_each(["Concatenate", "DirectedInterleave"], combining.joined),
    "MapAndBatch": Rewriter.mapped_and_batched,
    "Unbatch": expanding.unbatched,
    "GroupByWindow": expanding.grouped,
    "Zip": combining.zipped,
    "Cache": caching.cached,
    "Repeat": Rewriter.repeated,
    "IgnoreErrors": Rewriter.ignoring_errors,
}
