"""What is known of a dataset's elements, and the twin of a dataset that says where each of them came from.

A tag is two tensors in front of an element: a record's file and offset, or the texts that the element began as and -1.
The user never sees a tag. A twin is built only when a guard further down asks for it.
"""

from typing import Any, Callable, List, NamedTuple, Optional, Sequence

from resilient_train._tf import attached, datasets, tf
from resilient_train._tf.core import substr
from resilient_train._tf.functions import Layout
from resilient_train._tf.graphs import file_names_behind
from resilient_train._tf.streams import Stream

TAG_LENGTH = 2

#: These pass elements on unchanged, whatever they hold.
_TRANSPARENT = frozenset(["Shuffle", "Repeat", "ShuffleAndRepeat", "Take", "Skip", "Shard", "Prefetch", "Options"])
#: These fail only for a reason that ends the run.
_STEADY = _TRANSPARENT | {"TensorSlice", "Tensor", "Range", "Zip", "Concatenate", "TextLine", "FixedLengthRecord"}


class DatasetInfo(NamedTuple):
    #: Builds the twin. None if there are no tags.
    with_origin: Optional[Callable[[], Stream]] = None
    #: The number of guards that the elements have passed.
    level: int = 0
    #: Whether reading ahead is harmless: nothing upstream has side effects, or errors that the user may ignore.
    can_read_ahead: bool = False
    batched: bool = False
    endless: bool = False
    #: Whether the elements are records as they were read.
    raw_records: bool = False
    #: The number of elements in a pass, or more, once that is known.
    size: Callable[[], Optional[int]] = lambda: None
    #: The files that the elements name, or that the records come from, as far as that is known without a session.
    paths: Callable[[], Sequence[str]] = tuple
    #: For the output of a guard that further work can join: its ``Segment``.
    segment: Optional[Any] = None


def attach(dataset: Any, info: DatasetInfo) -> Any:
    attached.attach(datasets.unwrapped(dataset), DatasetInfo, info)
    return dataset


def info_of(dataset: Any) -> DatasetInfo:
    return attached.attached_or_new(datasets.unwrapped(dataset), DatasetInfo, lambda: _derive(dataset))


def _derive(dataset: Any) -> DatasetInfo:
    """The info of a stock dataset, from its kind and its inputs."""
    kind = datasets.kind_of(dataset)
    if kind == "TensorSlice":
        tensors = datasets.sliced_tensors(dataset)
        length = tensors[0].shape.as_list()[0] if tensors[0].shape.ndims else None
        return DatasetInfo(
            can_read_ahead=True,
            size=lambda: length,
            paths=lambda: file_names_behind(tensors[0]) if len(tensors) == 1 else [],
        )
    inputs = [info_of(parent) for parent in datasets.inputs_of(dataset)]
    info = DatasetInfo(
        level=max((parent.level for parent in inputs), default=0),
        can_read_ahead=kind in _STEADY and all(parent.can_read_ahead for parent in inputs),
        batched=kind != "Unbatch" and ("Batch" in kind or any(parent.batched for parent in inputs)),
        endless=datasets.is_endless_repeat(dataset) or (kind != "Take" and any(parent.endless for parent in inputs)),
    )
    transparent = kind in _TRANSPARENT or (kind == "Cache" and datasets.caches_in_memory(dataset))
    if transparent:
        info = info._replace(raw_records=inputs[0].raw_records, size=inputs[0].size, paths=inputs[0].paths)
    twins = [parent.with_origin for parent in inputs if parent.with_origin]
    if (transparent or kind in ("Batch", "Concatenate")) and len(twins) == len(inputs):
        return info._replace(
            with_origin=lambda: _twin_through(dataset, [with_origin() for with_origin in twins], kind == "Batch")
        )
    return info


def _twin_through(dataset: Any, sources: List[Stream], batches: bool) -> Stream:
    tag = (sources[0].batch(1) if batches else sources[0]).layout.part(0, TAG_LENGTH)
    return datasets.reapplied(dataset, sources, tag.then(datasets.layout_of(datasets.spec_of(dataset))))


def new_tag(element: Sequence[Any], layout: Layout, rank: int = 0) -> List[Any]:
    """The tag for an element that has none, or with ``rank=1`` for each in a block of them."""
    texts = [t for t, dtype, shape in zip(element, *layout) if dtype == tf.string and shape.ndims in (0, None)][:4]
    shape = tf.shape(element[0])[:1] if rank else []
    source = tf.fill(shape, "")
    for text in texts:
        # The cut keeps a whole image or record from living on in a shuffle buffer.
        first = text if text.shape.ndims is not None else tf.concat([tf.reshape(text, [-1]), [""]], 0)[0]
        source = tf.string_join([source, substr(tf.string_join([first, "\0"]), 0, 1026)])
    return [source, tf.fill(shape, tf.constant(-1, tf.int64))]
