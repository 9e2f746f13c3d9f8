"""The sources whose data is in memory, and the numbering that all sources share."""

from typing import Any, Callable, Dict, List, Optional, Sequence

import numpy as np

from resilient_train._input.downstream import Downstream
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.provenance import MAX_INDEX, UNKNOWN, Origin, Reading, Source, TagForm
from resilient_train._input.rows import Rows
from resilient_train._ledger import content_key
from resilient_train._tf import core, tf
from resilient_train._tf.core import constant_value
from resilient_train._tf.dataset_graph import Node
from resilient_train._tf.functions import Layout, after, fits_py_func, py_call
from resilient_train._tf.streams import INDEX, Stream, int64
from resilient_train._tf.tagged_queues import length_of

_READING = Layout([tf.int64, tf.bool, tf.bool, tf.bool], [tf.TensorShape(shape) for shape in ([], [None], [], [])])
_SAMPLES = 256


def numbered(
    values: Stream, open_: Callable[..., Reading], args: Sequence[Any], holds: bool, has_flag: bool = False
) -> Stream:
    """Puts a number before each element, and leaves out those that are not wanted. It is for the body of a function.

    Args:
        values: One pass over a source, or the parts of one example.
        open_: Is called with the values of ``args``.
        args: See above.
        holds: Whether to leave gaps.
        has_flag: Whether ``values`` has gaps of its own.
    """

    def as_arrays(*given: Any) -> List[Any]:
        reading = open_(*given)
        return [
            np.int64(reading.first_tag),
            reading.wanted,
            np.bool_(reading.rest_is_wanted),
            np.bool_(reading.is_skipped),
        ]

    first, wanted, rest_is_wanted, is_skipped = py_call(as_arrays, args, _READING)
    numbers = Stream.numbers(first, MAX_INDEX).then(Stream.constant(int64(UNKNOWN)))
    stream = Stream.zip([numbers, values, Stream.slices([wanted]).then(Stream.constant(rest_is_wanted))])
    if has_flag:
        stream = stream.map_in_place(lambda *row: [*row[:-2], row[-2] & row[-1]])
    return (stream if holds else stream.where_last()).only_if(~is_skipped)


def with_drops_noted(pipeline: Pipeline, stream: Stream, form: Optional[TagForm]) -> Stream:
    """Accounts for the rows that end in false. Where passes mix, none would otherwise be known to be over."""

    def note(tags: Any, is_kept: bool) -> Any:
        if not is_kept:
            pipeline.drop(form, tags)
        return np.int64(0)

    if pipeline.info.keeps_passes_apart:
        return stream
    return stream.map_in_place(lambda *row: after(py_call(note, [row[0], row[-1]], INDEX), row))


def in_memory(pipeline: Pipeline, node: Node, below: Downstream) -> Rows:
    """For tensors, their slices and ranges. Such data goes by a digest of some of its values."""
    tensors = [tensor for tensors in node.inputs.values() for tensor in tensors if fits_py_func(tensor)]
    is_sliced = node.kind == "TensorSlice"
    is_known = [constant_value(tensor) is not None if tensor.dtype == tf.string else True for tensor in tensors]
    names = [
        t for t, known in zip(tensors, is_known) if not known and t.shape.ndims in (None, is_sliced, is_sliced + 1)
    ]
    names_by_source: Dict[Source, Sequence[Any]] = {}
    constants: List[Any] = []

    def locate(source: Source, index: int) -> Origin:
        constants[:] = constants or [constant_value(tensor) for tensor in tensors]
        columns = [np.asarray(value) for value in [*constants, *names_by_source.get(source, ())] if value is not None]
        row = [column[index : index + 1] if is_sliced else column for column in columns]
        return row_origin(index, row, len(columns) == len(tensors))

    def open_(count: int, *values: Any) -> Reading:
        samples = [repr(sample.tolist()).encode() for sample in values[: len(tensors)]]
        source = pipeline.table.source(site, content_key(b"%d" % count, *samples).encode())
        source.count, names_by_source[source] = int(count), [np.array(v, object) for v in values[len(tensors) :]]
        return pipeline.open(source)

    def one_pass() -> Stream:
        flat = [tf.reshape(tensor, [-1]) for tensor in tensors]
        samples = [each[:: tf.size(each) // _SAMPLES + 1] for each in flat]
        return numbered(node.as_stream(), open_, [count_of(node), *samples, *names], bool(below.held))

    site = pipeline.add_site(locate, below)
    return Rows(Stream.later(one_pass), bool(below.held))


def renumbered(pipeline: Pipeline, values: Stream, below: Downstream) -> Rows:
    """For elements that are made of others in some way that is not followed, such as windows."""
    site = pipeline.add_site(lambda _, index: Origin(index=index), below)

    def open_() -> Reading:
        return pipeline.open(pipeline.table.source(site, b"elements %d" % site))

    return Rows(Stream.later(lambda: numbered(values, open_, [], bool(below.held))), bool(below.held))


def row_origin(index: int, row: Sequence[Any], is_whole: bool) -> Origin:
    """For the arrays of an example in memory. ``is_whole`` says that it has no others."""
    items = [item for value in row if value.dtype.kind in "OSU" for item in np.ravel(value)[:8]]
    texts = tuple(item if isinstance(item, bytes) else str(item).encode(errors="replace") for item in items)
    content = b"".join(value.tobytes() for value in row if value.dtype.kind not in "OSU") + b"".join(texts)
    return Origin(index=index, texts=texts, content=content if is_whole else None)


def count_slices(tensors: Sequence[Any]) -> Any:
    """-1 if all are variants, such as sparse tensors: TensorFlow 1.12 fails on the shape of those."""
    dense = [tensor for tensor in tensors if tensor.dtype != tf.variant]
    return int64(length_of(dense[0]) if dense else -1)


def count_of(node: Node) -> Any:
    """The number of a dataset's elements, as a tensor that is -1 if that is not plain."""
    if node.kind == "TensorSlice":
        return count_slices(node.inputs["components"])
    if node.kind == "Range":
        start, stop, step = (tf.cast(node.inputs[name][0], tf.float64) for name in ("start", "stop", "step"))
        count = tf.maximum(tf.ceil((stop - start) / step), 0)
        return int64(core.where(count < MAX_INDEX, count, -tf.ones_like(count)))
    return int64(1 if node.kind == "Tensor" else -1)
