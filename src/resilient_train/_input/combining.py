"""The ops that take several datasets."""

from typing import Any, List, Sequence

from resilient_train._input.dataset_ops import Position
from resilient_train._input.downstream import Downstream
from resilient_train._input.provenance import TagForm
from resilient_train._input.rows import Rows
from resilient_train._tf import function_defs, tf
from resilient_train._tf.dataset_graph import Node
from resilient_train._tf.functions import Layout
from resilient_train._tf.shuffle_fusion import stock_variant
from resilient_train._tf.streams import Stream

_REMAINDER_OPS = ("FloorMod", "Equal", "Const", "Identity")


def zipped(rewriter: Any, node: Node, below: Downstream) -> Rows:
    """A tuple is a gap if any of its parts is. It has the tags of all of them."""
    if len(node.upstream) == 1:
        return rewriter.rows(node.upstream[0], below)
    above = rewriter.above(node, below)._replace(layout=None)
    parts: List[Rows] = [rewriter.rows(each, above) for each in node.upstream]
    forms = [part.form for part in parts if part.form]
    are_single = all(not (form.is_batched or form.has_parts) for form in forms)
    form = forms[0] if len(forms) == 1 else TagForm(sum(form.width for form in forms)) if forms and are_single else None

    def one(*flat: Any) -> List[Any]:
        rest = iter(flat)
        rows = [[next(rest) for _ in part.stream.layout.types] for part in parts]
        tags = [row[0] for row, part in zip(rows, parts) if part.form or not form]
        tag = tags[0] if len(tags) == 1 else tf.concat([tf.reshape(each, [-1]) for each in tags], 0)
        return [tag, *[value for row in rows for value in row[1:-1]], tf.reduce_all([row[-1] for row in rows])]

    stream = Stream.zip([part.stream for part in parts]).map_in_place(one)
    rows = Rows(stream, True, form or TagForm(), has_datasets=any(part.has_datasets for part in parts)).after(parts)
    return rows if form else rows.without_identity()


def joined(rewriter: Any, node: Node, below: Downstream) -> Rows:
    """For ``concatenate``, and for ``sample_from_datasets`` and its kin, whose selector stays as it is."""
    chooser = node.inputs.get("selector_input_dataset", ())
    selector = [Stream(stock_variant(each, rewriter.optimisations), Layout([], [])) for each in chooser]
    above = rewriter.above(node, below)._replace(layout=node.layout)
    parts: Sequence[Rows] = [rewriter.rows(each, above) for each in node.upstream[len(selector) :]]
    forms = {part.form or TagForm() for part in parts}
    if len(forms) > 1:
        parts = [part.without_identity() for part in parts]
    form = next((part.form for part in parts if part.form), None)
    assert node.layout
    layout = parts[0].tag.then(node.layout).then(Layout.scalars(*[tf.bool] * bool(above.held)))
    stream = node.stream([*selector, *[part.stream.as_layout(layout) for part in parts]], layout)
    rows = Rows(stream, bool(above.held), form, has_datasets=any(part.has_datasets for part in parts)).after(parts)
    return rows._replace(shapes_may_differ=rows.shapes_may_differ or not layout.is_fully_defined)


def is_shard(node: Node) -> bool:
    """Whether a filter goes only by numbers that were zipped to its elements, as ``shard`` does on 1.12."""
    (source,), predicate = node.upstream, node.definition("predicate")
    if not (source.kind == "Zip" and source.layout and [each.kind for each in source.upstream][:-1] == ["Range"]):
        return False
    elements = [name for name, _ in function_defs.arguments_of(predicate)][1 : len(source.layout.types)]
    used = function_defs.ancestors(predicate, predicate.ret.values())
    return used.isdisjoint(elements) and all(
        each.op in _REMAINDER_OPS if each.name in used else not function_defs.is_stateful(each.op)
        for each in predicate.node_def
    )


def sharded(rewriter: Any, node: Node, below: Downstream) -> Rows:
    numbers, source = node.upstream[0].upstream
    rows: Rows = rewriter.rows(source, below.depending(Position.SPLIT, "Dataset.shard")._replace(layout=None))
    predicate = node.definition("predicate")
    arguments, width = function_defs.arguments_of(predicate), 1 + len(rows.values.types)
    tag, flag = [(function_defs.new_name("unused"), dtype.as_datatype_enum) for dtype in (tf.int64, tf.bool)]
    # It unpacks each sparse tensor for nothing, and a gap holds none.
    unused = {each.name for each in predicate.node_def} - function_defs.ancestors(predicate, predicate.ret.values())
    arguments = [tag, *arguments[:width], flag, *arguments[width:]]
    edited = function_defs.add(function_defs.edited(predicate, arguments, without=unused))
    stream = Stream.zip([numbers.as_stream(), rows.stream]).map(lambda number, tag, *rest: [tag, number, *rest])
    return rows._replace(stream=node.stream([stream], stream.layout, predicate=edited), requeue=None)
