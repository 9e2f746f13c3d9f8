"""The ops that turn one element into several, or whose functions return datasets."""

from typing import Any, List

from resilient_train._input import mapping, sources
from resilient_train._input.dataset_ops import describe_op, row_of
from resilient_train._input.downstream import Downstream
from resilient_train._input.map_fn import UserFunction, parallel_calls, python_in
from resilient_train._input.pipeline_info import (
    FILE_KINDS,
    PipelineInfo,
    functions_of,
    is_alike_when_remade,
    leaves_order_free,
)
from resilient_train._input.provenance import Origin, TagForm
from resilient_train._input.rows import Rows, tags_for_rows
from resilient_train._tf import function_defs, tf
from resilient_train._tf.dataset_graph import DatasetFunction, Node, kind_of
from resilient_train._tf.functions import Layout
from resilient_train._tf.graphs import file_names_behind
from resilient_train._tf.streams import Stream, trace_stream

#: A function of only these has no example to fail on.
_PLUMBING = frozenset(
    ["Const", "Identity", "NoOp", "Reshape", "Cast", "StringJoin", "Select", "SelectV2", "Equal", "LogicalAnd"]
)
_PARTS = TagForm(2, has_parts=True)


def expanded(rewriter: Any, node: Node, below: Downstream) -> Rows:
    """For ``flat_map`` and the interleaves. Where the function opens files, the examples begin there."""
    (source,), pipeline = node.upstream, rewriter.pipeline
    if source.has_windows or not rewriter.is_guarded(node, below):
        return rewriter.forgotten(node, below)
    function, captures = DatasetFunction(node.definition("f")), node.inputs["other_arguments"]
    if not function.can_be_split:
        return _unguarded(rewriter, node, below)
    kinds = {kind_of(inner.op) for each in functions_of(node) for inner in each.node_def}
    kinds |= {kind for outer in node.captured for kind in PipelineInfo.of(outer).kinds}
    opens_sources = bool(kinds & FILE_KINDS) or ("Generator" in kinds and source.kind == "Tensor")
    opens_sources |= not all(map(is_alike_when_remade, node.captured))
    if below.is_counted and not opens_sources and any(row_of(kind).is_random for kind in kinds if kind):
        pipeline.learn(why_unknown="the parts of an example are shuffled inside its function")
    if below.is_counted and below.is_nested and "Generator" in kinds:
        pipeline.learn(why_unknown="a generator runs inside a function")
    within = below._replace(is_nested=True, is_expanded=False, extra_calls=0, layout=node.layout)
    if leaves_order_free(node):
        within = within.without_gaps()
    elif pipeline.info.is_deterministic:
        within = within.depending(row_of(node.kind).position, describe_op(node.kind))
    above = within.without_gaps()._replace(is_nested=below.is_nested, is_expanded=True, layout=None)
    python = () if "Generator" in kinds else python_in(functions_of(node))
    above = above._replace(is_batched_later=False, python=python + below.python)
    above = above._replace(is_counted=False, is_named=False, on_pass=()) if opens_sources else above
    if "TFRecord" in kinds:
        names = [
            name for each in source.walk() for t in each.inputs.get("components", ()) for name in file_names_behind(t)
        ]
        is_plain = not any(
            each.kind in (*mapping.MAPS, *mapping.FILTERS, "Shard", "Take", "Skip") for each in source.walk()
        )
        pipeline.context.skips.expected_files.update(names if is_plain else ())
    if function.prefix:
        rows = _with_prefix(rewriter, node, function, above, opens_sources)
    else:
        rows = rewriter.rows(source, above)
    if rows.is_batched:
        pipeline.learn(batch_size=0)
    width = len(rows.values.types) - (len(function.prefix.signature.output_arg) if function.prefix else 0)
    inner: List[Rows] = []

    def body(tag: Any, *values: Any) -> Stream:
        tree = function.bind([*values[:width], *captures], values[width:])
        if opens_sources:
            inner.append(rewriter.rows(tree, within._replace(parent=None)))
        else:
            parts = within.without_gaps()._replace(parent=tag, parent_form=rows.form, is_counted=False)
            inner.append(
                _numbered_parts(rewriter, rewriter.rows(tree, parts), rows, tag, sources.count_of(tree), within)
            )
        return inner[0].stream

    stream = node.with_function(rows.stream, trace_stream(body, rows.stream.layout))
    return (
        inner[0]
        ._replace(stream=stream, requeue=None, shapes_may_differ=inner[0].shapes_may_differ or not opens_sources)
        .after([rows])
    )


def _unguarded(rewriter: Any, node: Node, below: Downstream) -> Rows:
    rewriter.pipeline.context.ledger.warn_once(
        "The function of {} shuffles or caches, so on this TensorFlow it is not guarded: an error in it stops the run. "
        "Shuffle or cache after it instead.".format(describe_op(node.kind))
    )
    return rewriter.forgotten(node, below)


def _with_prefix(rewriter: Any, node: Node, function: DatasetFunction, above: Downstream, opens_sources: bool) -> Rows:
    """The rows, with the tensors behind them that the function computes before it makes its dataset."""
    types = [tf.as_dtype(dtype) for _, dtype in function_defs.results_of(function.prefix)]
    layout = Layout(types, [tf.TensorShape(None)] * len(types))
    prefix = UserFunction(function.prefix, node.inputs["other_arguments"], layout, keeps_input=True)
    if opens_sources and prefix.ops <= _PLUMBING:
        rows: Rows = rewriter.rows(node.upstream[0], above)
        return rows._replace(stream=prefix.on(rows.stream, 1))
    if "Parallel" in node.kind:
        prefix = prefix._replace(
            parallel=parallel_calls(node.inputs.get("num_parallel_calls", node.inputs["cycle_length"]))
        )
    can_rerun = tf.resource not in types and not prefix.makes_datasets
    return mapping.applied(rewriter, node.upstream[0], [prefix], above, can_rerun)


def _numbered_parts(rewriter: Any, parts: Rows, whole: Rows, tag: Any, count: Any, below: Downstream) -> Rows:
    """Each part has the tag of its example, and its own number."""
    pipeline, values = rewriter.pipeline, parts.plain()
    if whole.form != TagForm() or not below.is_named or below.parent is not None:
        if below.is_counted and whole.form:
            pipeline.learn(why_unknown="its examples are expanded after a zip, a batch or another expansion")
        keeps_tag = whole.form and not whole.is_batched
        rows = (
            Rows(Stream.zip([Stream.single([tag]).repeat(), values]), form=whole.form)
            if keeps_tag
            else Rows.untagged(values)
        )
        return rows.after([parts]).with_gaps(bool(below.held))
    pipeline.add_site(lambda *_: Origin(), below)
    stream = sources.numbered(values, lambda *args: pipeline.progress.open_parts(*args), [tag, count], bool(below.held))
    stream = stream.map_in_place(lambda number, *rest: [tf.stack([tag, number]), *rest])
    return Rows(stream, bool(below.held), _PARTS).after([parts])


def unbatched(rewriter: Any, node: Node, below: Downstream) -> Rows:
    above = rewriter.above(node, below)._replace(is_expanded=True, is_batched_later=False, layout=None)
    rows: Rows = rewriter.rows(node.upstream[0], above)
    rewriter.pipeline.learn(batch_size=1)
    assert node.layout
    layout, inner = node.layout, []
    dense = [index for index, dtype in enumerate(layout.types) if dtype != tf.variant]

    def parts_of(tag: Any, *values: Any) -> Stream:
        parts = Rows.untagged(node.stream([Stream.single(values)], layout))
        inner.append(_numbered_parts(rewriter, parts, rows, tag, sources.count_slices(values), below))
        return inner[0].stream

    def with_tags(tags: Any, *values: Any) -> List[Any]:
        return [tags_for_rows(tags, values[dense[0]]), *values]

    if dense and rows.form and rows.form.is_batched and rows.form.is_aligned:
        tag = Layout(rows.tag.types, [rows.tag.shapes[0][1:]])
        stream = node.stream([rows.stream.map(with_tags)], tag.then(layout))
        return rows._replace(stream=stream, form=rows.form._replace(is_batched=False), may_fail=True, requeue=None)
    stream = rows.stream.flat_map(parts_of)
    return inner[0]._replace(stream=stream, may_fail=True, shapes_may_differ=True).after([rows])


def grouped(rewriter: Any, node: Node, below: Downstream) -> Rows:
    """For ``group_by_window``, on which ``bucket_by_sequence_length`` is built."""
    reduce_ = DatasetFunction(node.definition("reduce_func"))
    if not reduce_.can_be_split:
        return _unguarded(rewriter, node, below)
    window = function_defs.arguments_of(node.definition("reduce_func"))[1][0]
    if reduce_.prefix and any(window in map(function_defs.node_name, each.input) for each in reduce_.prefix.node_def):
        return rewriter.forgotten(node, below)
    above = rewriter.above(node, below)._replace(layout=None)
    rows: Rows = rewriter.rows(node.upstream[0], above)
    key = node.definition("key_func")
    tag = (function_defs.new_name("tag"), tf.int64.as_datatype_enum)
    key_func = function_defs.add(function_defs.edited(key, [tag, *function_defs.arguments_of(key)]))
    inner: List[Rows] = []

    def body(key: Any, variant: Any) -> Stream:
        arguments = [key, variant, *node.inputs["reduce_func_other_arguments"]]
        computed = function_defs.call(reduce_.prefix, arguments) if reduce_.prefix else []
        rewriter.given[id(variant)] = rows._replace(stream=Stream(variant, rows.stream.layout), requeue=None)
        within = below.without_gaps()._replace(is_nested=True, layout=node.layout)
        inner.append(rewriter.rows(reduce_.bind(arguments, computed), within))
        del rewriter.given[id(variant)]
        return inner[0].stream

    traced = trace_stream(body, Layout.scalars(tf.int64, tf.variant))
    functions = {"key_func": key_func, "reduce_func": traced.handle, "reduce_func_other_arguments": traced.captures}
    return inner[0]._replace(stream=node.stream([rows.stream], traced.layout, **functions), may_fail=True, requeue=None)
