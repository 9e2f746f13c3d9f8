"""Gives a stock dataset its guards, and its ends: where an iterator starts, and where it delivers."""

from typing import Any, Callable, List

from resilient_train._input.context import GraphInputs
from resilient_train._input.dataset_ops import row_of
from resilient_train._input.downstream import Downstream
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.pipeline_info import FILE_KINDS, PipelineInfo
from resilient_train._input.rows import Rows
from resilient_train._input.transforms import Rewriter
from resilient_train._text import describe_error
from resilient_train._tf import datasets, tf
from resilient_train._tf.dataset_graph import Node
from resilient_train._tf.functions import after, py_call
from resilient_train._tf.shuffle_fusion import stock_variant
from resilient_train._tf.streams import INDEX, Stream, trace_stream


def guarded(context: GraphInputs, stock: Any, consumer: Any = None, is_one_shot: bool = False) -> Any:
    """For a dataset of which an iterator is about to be made, or that ``consumer`` is about to read."""
    optimisations = datasets.optimisations_of(stock, consumer)._replace(copies_for_each_reader=is_one_shot)
    layout = datasets.flat_layout(stock)

    def rewrite(root: Node) -> Stream:
        info = PipelineInfo.of(root)
        if not (context.is_observed or info.has_functions or info.kinds & FILE_KINDS):
            return Stream(stock_variant(root, optimisations), layout)
        pipeline = Pipeline(context, info)
        pipeline.learn(feature_names=datasets.tensor_names(stock))
        rewriter = Rewriter(pipeline, optimisations, guards_all=True)

        def whole() -> Stream:
            rows = rewriter.rows(root, Downstream(layout=layout, is_delivered=True))
            last = next(node for node in root.walk() if not row_of(node.kind).is_annotation)
            adds_prefetch = optimisations.prefetches_at_end and last.kind != "Prefetch"
            return _delivered(pipeline, rows._replace(stream=rows.stream.prefetch(2)) if adds_prefetch else rows)

        def begin(_: Any) -> List[Any]:
            return after([stage.clear() for stage in rewriter.stages], py_call(pipeline.begin, [], INDEX))

        body = trace_stream(lambda _: whole(), INDEX)
        stream = Stream.range(0, 1).map(begin).expand(body)
        context.pipelines.append(pipeline)
        return stream.then_call(pipeline.end).as_layout(layout, pipeline.marker)

    dataset = _rewritten(context, stock, rewrite, is_final=True)
    return dataset if dataset is stock else datasets.as_own(dataset)


def with_guard(context: GraphInputs, stock: Any) -> Any:
    """Only the last op of ``stock`` gets a guard. Those above it keep theirs, and more ops may follow."""

    def rewrite(root: Node) -> Stream:
        root = root._replace(is_chosen=True)
        pipeline = Pipeline(context, PipelineInfo.of(root))
        rows = Rewriter(pipeline, datasets.Optimisations(), guards_all=False).rows(root, Downstream(ends_early=True))
        return rows.plain().as_layout(datasets.flat_layout(stock), pipeline.marker)

    return _rewritten(context, stock, rewrite, is_final=False)


def _rewritten(context: GraphInputs, stock: Any, rewrite: Callable[[Node], Stream], is_final: bool) -> Any:
    def variant(tensor: Any) -> Any:
        try:
            return rewrite(Node.of(tensor)).variant
        except (AssertionError, AttributeError, KeyError, TypeError, ValueError, tf.errors.OpError) as error:
            message = (
                "The input has a form that is not understood, so it is not guarded: a fault in it stops the run. {}"
            )
            context.ledger.warn_once(message.format(describe_error(error)))
            return tensor

    return datasets.rewritten(stock, variant, is_final)


def _delivered(pipeline: Pipeline, rows: Rows) -> Stream:
    """The user's elements. The pipeline is told of each."""
    pipeline.learn(form=rows.form, why_unknown="" if rows.form else "the examples have no identity")
    return rows.stream.map_in_place(lambda *row: after(py_call(pipeline.deliver, row[:1], INDEX), row[1:]))
