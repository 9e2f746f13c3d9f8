"""Maps and filters. Those that follow each other share one guard."""

import threading
from typing import Any, Sequence, Set

from resilient_train._errors import NoDataError
from resilient_train._input import combining
from resilient_train._input.batch_axis import OnBatches, on_batches
from resilient_train._input.cut_jpegs import with_cut_jpegs_named
from resilient_train._input.dataset_ops import SHARED_SEED, Position
from resilient_train._input.downstream import Downstream
from resilient_train._input.guard import Guard
from resilient_train._input.map_fn import UserFunction, calls_together, parallel_calls
from resilient_train._input.rows import Rows
from resilient_train._input.sources import with_drops_noted
from resilient_train._policy import core_count
from resilient_train._tf import function_defs, tf
from resilient_train._tf.captures import Captures
from resilient_train._tf.dataset_graph import Node, seeds_of
from resilient_train._tf.functions import Layout
from resilient_train._tf.shape_inference import result_shapes
from resilient_train._tf.streams import INDEX, Stage, Stream

MAPS = ("Map", "ParallelMap")
FILTERS = ("Filter", "ParallelFilter")
_MIN_REJECTIONS = 10000
_MIN_REJECTED_PASSES = 20
#: The graph's seed of an op that has only its own.
_NO_GRAPH_SEED = 87654321


def mapped(rewriter: Any, node: Node, below: Downstream) -> Rows:
    if node.kind in FILTERS and combining.is_shard(node):
        return combining.sharded(rewriter, node, below)
    is_filter, has_kept = node.kind in FILTERS, threading.Event()
    if is_filter:
        below = below.without_gaps()._replace(extra_calls=0)
        if rewriter.pipeline.info.is_endless:
            below = below._replace(
                on_pass=(*below.on_pass, lambda *facts: _stop_if_starved(rewriter, has_kept, *facts))
            )
    functions, source = [_function_of(rewriter, node, below)], node.upstream[0]
    is_guarded = rewriter.is_guarded(node, below)
    while is_guarded and source.kind in MAPS and rewriter.is_guarded(source, below):
        longer = [_function_of(rewriter, source, below), *functions]
        keeps_calls = calls_together(longer) or not any(function.parallel for function in longer)
        if not keeps_calls or any(
            _why_unguarded(each) or each.makes_datasets or _apart(rewriter, each) for each in longer
        ):
            break
        functions, source = longer, source.upstream[0]
    rows = applied(rewriter, source, functions, below, is_guarded)
    if not is_filter:
        return rows
    stream = with_drops_noted(rewriter.pipeline, rows.stream, rows.form) if below.is_counted else rows.stream
    stream = stream.where_last()
    if below.on_pass and rewriter.pipeline.info.is_endless:
        once = Stream.calling(has_kept.set, list, INDEX).then(Stream.range(0))
        stream = Stream.zip([stream, once]).map(lambda *row: row[:-1])
    return rows._replace(stream=stream)


def applied(
    rewriter: Any, source: Node, functions: Sequence[UserFunction], below: Downstream, is_guarded: bool
) -> Rows:
    """The functions, one after the other, on the rows of ``source``."""
    found = set() if below.is_batched_later else _on_batches(source, functions)
    if OnBatches.MERGES in found:
        below = below._replace(is_batched_later=True)
    elif found & {OnBatches.REGROUPS, OnBatches.NUMBERS}:
        partner = "its neighbours" if OnBatches.REGROUPS in found else "a value for each place"
        below = below._replace(moved=(*below.moved, (Position.PARTNER, partner + " in a function of batches")))
    elif OnBatches.TRANSPOSES in found:
        rewriter.pipeline.learn(is_transposed=True)
    pipeline, draws, twins = rewriter.pipeline, None, _twins(rewriter, functions[0])
    apart = _apart(rewriter, functions[0])
    if apart and source.layout and not functions[0].keeps_input:
        draws, rest = functions[0].with_draws_apart(apart, len(source.layout.types))
        functions, below = [rest], _without_skips(rest, twins, below)
    if any(_draws_by_dataset(each) or each.takes_data for each in functions):
        below = below.without_gaps()
    if source.kind != "Tensor" and any(each.counts_calls for each in functions):
        below = below._replace(
            moved=(*below.moved, (Position.PARTNER, "what a function counts or takes from elsewhere"))
        )
    below = below._replace(python=(*(op for each in functions for op in each.python), *below.python))
    above = below._replace(extra_calls=0, layout=None).depending(
        Position.ORDER if draws and twins else None, SHARED_SEED
    )
    if source.kind in ("Batch", "PaddedBatch") and is_guarded and not (above.held or above.is_batched_later):
        rows = rewriter.batched(
            source, above, takes_rows_back=pipeline.info.is_endless or bool(source.value("drop_remainder"))
        )
    else:
        rows = rewriter.rows(source, above)
    if OnBatches.MERGES in found:
        pipeline.learn(batch_size=1)
    if draws:
        rows = _on_all(rows, draws).with_gaps(bool(below.held))
    why_unguarded = "takes datasets" if rows.has_datasets else next(filter(None, map(_why_unguarded, functions)), "")
    is_trivial = all(function.is_trivial for function in functions)
    if is_trivial or why_unguarded or not is_guarded:
        if why_unguarded and is_guarded and not is_trivial:
            message = "A function of the input {}, so it is not guarded: an error in it stops the run."
            pipeline.context.ledger.warn_once(message.format(why_unguarded))
        result = _unguarded(rows, functions, is_trivial)
    else:
        guard = Guard(pipeline, rows, functions, below)
        if Guard.can_stream(rows, functions, below) and rewriter.may_begin_late(source, below):
            rewriter.stages.append(Stage(function_defs.new_name("stage"), Guard.staged_layout(rows)))
            result = rows._replace(stream=guard.in_one_stream(rewriter.stages[-1], below.extra_calls), explainers=())
        else:
            result = rows._replace(stream=guard.one_by_one())
        result = result._replace(level=guard.level)
    form = result.form
    if form and form.is_batched and not all(function.keeps_rows_in_place for function in functions):
        form = form._replace(is_aligned=False)
    return result._replace(
        form=form,
        requeue=None,
        shapes_may_differ=rows.shapes_may_differ if is_trivial else not _has_fixed_shapes(rows, functions, result),
        has_datasets=functions[-1].makes_datasets or (rows.has_datasets and tf.variant in result.values.types),
    )


def _on_batches(source: Node, functions: Sequence[UserFunction]) -> Set[OnBatches]:
    """Empty if the functions take single examples."""
    batch = source
    while batch.kind in (*MAPS, *FILTERS, "Prefetch", "Shuffle", "Repeat", "Cache", "Take", "Skip", "Shard"):
        batch = batch.upstream[0]
    layouts = [source.layout] + [function.results for function in functions]
    return {
        on_batches(function.definition, function.captures, layout, int(batch.value("batch_size") or 0))
        for function, layout in zip(functions, layouts)
        if batch.kind.endswith("Batch") and layout and not function.keeps_input
    }


def _has_fixed_shapes(rows: Rows, functions: Sequence[UserFunction], result: Rows) -> bool:
    """Whether the ops of the functions leave one shape for each result. A batch of such results needs no guard."""
    if not result.values.is_fully_defined:
        return False
    shapes = [tf.TensorShape(None) if rows.shapes_may_differ else shape for shape in rows.values.shapes]
    for function in functions:
        shapes = shapes * function.keeps_input + result_shapes(function.definition, shapes)
    return all(found.is_fully_defined() and found == stated for found, stated in zip(shapes, result.values.shapes))


def _function_of(rewriter: Any, node: Node, below: Downstream) -> UserFunction:
    is_filter = node.kind in FILTERS
    assert node.layout
    function = UserFunction(
        with_cut_jpegs_named(node.definition("predicate" if is_filter else "f"), rewriter.pipeline.context),
        node.inputs["other_arguments"],
        Layout.scalars(tf.bool) if is_filter else node.layout,
        parallel_calls(node.inputs.get("num_parallel_calls", [])),
        keeps_input=is_filter,
    )
    keeps_count = "preserve_cardinality" in node.attrs and node.attrs["preserve_cardinality"].b
    function = function._replace(
        ends_on_stop=not keeps_count and (function.takes_data or function.has_python and not is_filter)
    )
    is_free = rewriter.optimisations.runs_maps_in_parallel and not (is_filter or below.is_nested or below.ends_early)
    if is_free and not (function.parallel or function.is_quick or function.definition.signature.is_stateful):
        return function._replace(parallel=core_count())
    return function


def _why_unguarded(function: UserFunction) -> str:
    if function.takes_data:
        return "takes its data from a queue or an iterator"
    if _draws_by_dataset(function):
        return "has a seeded random op that needs the example, whose draws a guard would change on this TensorFlow"
    return "" if Captures(function.captures).can_be_copied else "uses a resource that is no table and no variable"


def _draws_by_dataset(function: UserFunction) -> bool:
    """Whether it would draw other numbers in a dataset that is made for each example, as guards and gaps need."""
    return not function_defs.SHARES_KERNELS and any(map(seeds_of, function.nodes))


def _twins(rewriter: Any, function: UserFunction) -> Any:
    return rewriter.pipeline.info.shared_seeds.intersection(map(seeds_of, function.nodes))


def _apart(rewriter: Any, function: UserFunction) -> Any:
    """The seeds of the random ops that are to draw before the guard, where they can."""
    if function_defs.SHARES_KERNELS:
        return _twins(rewriter, function)
    return set(filter(None, map(seeds_of, function.nodes)))


def _without_skips(function: UserFunction, twins: Any, below: Downstream) -> Downstream:
    """Where a draw needs the example, a skip would leave its twin one draw ahead."""
    left = [seeds for seeds in filter(None, map(seeds_of, function.nodes)) if seeds in twins]
    is_paired = any(position is Position.PARTNER for position, _ in below.held)
    if left and (is_paired or len(set(left)) < len(left) or any(seed == _NO_GRAPH_SEED for _, seed, _ in left)):
        below = below.without_gaps()
        return below._replace(moved=((Position.PARTNER, SHARED_SEED), *below.moved))
    return below


def _on_all(rows: Rows, function: UserFunction) -> Rows:
    """Runs a function that cannot fail on gaps too."""
    if not rows.has_gaps:
        return rows._replace(stream=function.on(rows.stream, 1))
    stream = function.on(rows.stream.map(lambda *row: [row[-1], *row[:-1]]), 2)
    return rows._replace(stream=stream.map(lambda *row: [*row[1:], row[0]]))


def _unguarded(rows: Rows, functions: Sequence[UserFunction], is_trivial: bool) -> Rows:
    def on(stream: Stream, is_alone: bool) -> Stream:
        for function in functions:
            stream = function.on(stream, 1, function.parallel * (not is_alone), is_own=False)
        return stream

    if is_trivial:
        for function in functions:
            rows = _on_all(rows, function)
        return rows
    if not rows.has_gaps:
        return rows._replace(stream=on(rows.stream, False), may_fail=True)

    def one(*row: Any) -> Stream:
        return Guard.or_gap(on(Stream.single(row[:-1]).only_if(row[-1]), True), row[0])

    return rows._replace(stream=rows.stream.flat_map(one), may_fail=True)


def _stop_if_starved(rewriter: Any, has_kept: threading.Event, passes: int, length: int) -> None:
    """Stops an endless input whose filter keeps nothing."""
    if passes > _MIN_REJECTED_PASSES and passes * length > _MIN_REJECTIONS and not has_kept.is_set():
        message = "Dataset.filter has kept none of {:,} examples, in many passes over the data. Check its condition."
        rewriter.pipeline.context.errors.stop(NoDataError(message.format(passes * length)))
