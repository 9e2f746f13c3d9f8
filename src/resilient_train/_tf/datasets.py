"""Between ``tf.data.Dataset`` and ``Stream``."""

import copy
import functools
from typing import Any, Callable, List, Optional, Sequence, Tuple

from resilient_train._tf.attached import attached, attached_or_new
from resilient_train._tf.core import VERSION, constant_value, internal, tf
from resilient_train._tf.functions import Function, Layout, py_call
from resilient_train._tf.streams import INDEX, Stream

_dataset_ops = internal("data.ops.dataset_ops")
nest = internal("data.util.nest")

_HAS_SPECS = VERSION >= (1, 15)
#: Whether the guards for ``tf.data`` can be built on this runtime.
SUPPORTED = _HAS_SPECS or VERSION == (1, 12)
_V2 = getattr(_dataset_ops, "DatasetV2", None)

#: The classes that define the methods of a dataset.
DATASET_CLASSES: Any = (_V2, _dataset_ops.DatasetV1) if _HAS_SPECS else (_dataset_ops.Dataset,)

_PY_FUNC_TYPES = frozenset(
    "string bool half float16 float32 float64 int8 int16 int32 int64 uint8 uint16 complex64 complex128".split()
)


def is_dataset(value: Any) -> bool:
    return isinstance(value, DATASET_CLASSES)


def fits_py_func(tensor: Any) -> bool:
    return tensor.dtype.base_dtype.name in _PY_FUNC_TYPES


class _Leaf:
    """What a type spec says, for TensorFlow 1.12, which has none."""

    def __init__(self, kind: Any, dtype: Any, shape: Any) -> None:
        self.kind, self.dtype, self.shape = kind, dtype, shape


def spec_of(dataset: Any) -> Any:
    """The structure of an element, as a nest."""
    if _HAS_SPECS:
        return dataset.element_spec
    parts = (dataset.output_classes, dataset.output_types, dataset.output_shapes)
    return nest.pack_sequence_as(parts[0], [_Leaf(*leaf) for leaf in zip(*map(nest.flatten, parts))])


def tensor_specs(layout: Layout) -> Tuple[Any, ...]:
    if _HAS_SPECS:
        return tuple(tf.TensorSpec(shape, dtype) for dtype, shape in zip(*layout))
    return tuple(_Leaf(tf.Tensor, dtype, shape) for dtype, shape in zip(*layout))


def layout_of(spec: Any) -> Layout:
    if _HAS_SPECS:
        structure = internal("data.util.structure")
        return Layout(structure.get_flat_tensor_types(spec), structure.get_flat_tensor_shapes(spec))
    leaves = nest.flatten(spec)
    return Layout(
        [leaf.dtype if leaf.kind is tf.Tensor else tf.variant for leaf in leaves],
        [leaf.shape if leaf.kind is tf.Tensor else tf.TensorShape(None) for leaf in leaves],
    )


def can_densify(spec: Any) -> bool:
    """Whether an element can be handed to Python, as ``densify`` leaves it."""
    if _HAS_SPECS:
        kinds = (tf.TensorSpec, tf.SparseTensorSpec, tf.RaggedTensorSpec)
        return all(isinstance(s, kinds) and s._dtype.name in _PY_FUNC_TYPES for s in nest.flatten(spec))
    return all(s.kind in (tf.Tensor, tf.SparseTensor) and s.dtype.name in _PY_FUNC_TYPES for s in nest.flatten(spec))


def densify(spec: Any, flat: Sequence[Any]) -> List[Any]:
    """Unpacks the variants that hold an element's sparse and ragged tensors."""
    if _HAS_SPECS:
        element = internal("data.util.structure").from_compatible_tensor_list(spec, list(flat))
        return tf.nest.flatten(nest.flatten(element), expand_composites=True)
    dense: List[Any] = []
    for leaf, tensor in zip(nest.flatten(spec), flat):
        if leaf.kind is tf.Tensor:
            dense.append(tensor)
        else:
            dense.extend(internal("ops.gen_sparse_ops").deserialize_sparse(tensor, leaf.dtype))
    return dense


def undensify(spec: Any, dense: Sequence[Any]) -> List[Any]:
    if _HAS_SPECS:
        specs = tuple(nest.flatten(spec))
        element = tf.nest.pack_sequence_as(specs, list(dense), expand_composites=True)
        return internal("data.util.structure").to_tensor_list(specs, element)
    rest = iter(dense)
    serialize = internal("ops.gen_sparse_ops").serialize_sparse
    return [
        next(rest) if leaf.kind is tf.Tensor else serialize(next(rest), next(rest), next(rest), out_type=tf.variant)
        for leaf in nest.flatten(spec)
    ]


def to_stream(dataset: Any) -> Stream:
    layout = layout_of(spec_of(dataset))
    return Stream((lambda: dataset._variant_tensor) if _HAS_SPECS else dataset._as_variant_tensor, layout)


_Base: Any = DATASET_CLASSES[0]


class _FromStream(_Base):
    def __init__(self, stream: Stream, spec: Any, stands_for: Optional[Any]) -> None:
        self._stream, self._spec = stream, spec
        self._stands_for = [] if stands_for is None else [stands_for]
        super().__init__(*[stream.variant()] if _HAS_SPECS else [])

    def _inputs(self) -> List[Any]:
        return self._stands_for

    element_spec = property(lambda self: self._spec)

    if not _HAS_SPECS:
        output_classes = property(lambda self: nest.map_structure(lambda leaf: leaf.kind, self._spec))
        output_types = property(lambda self: nest.map_structure(lambda leaf: leaf.dtype, self._spec))
        output_shapes = property(lambda self: nest.map_structure(lambda leaf: leaf.shape, self._spec))

        def _as_variant_tensor(self) -> Any:
            return self._stream.variant()


def to_dataset(stream: Stream, spec: Any, stands_for: Optional[Any] = None, api_of: Optional[Any] = None) -> Any:
    """A dataset with the options of the one that it ``stands_for``, and with its API version or that of ``api_of``."""
    api_of = stands_for if api_of is None else api_of
    dataset = _FromStream(stream, spec, stands_for)
    if _HAS_SPECS and (api_of is None or isinstance(api_of, _dataset_ops.DatasetV1)):
        return _dataset_ops.DatasetV1Adapter(dataset)
    return dataset


def flat_dataset(stream: Stream, stands_for: Optional[Any] = None) -> Any:
    """A dataset of plain tuples."""
    return to_dataset(stream, tensor_specs(stream.layout), stands_for)


def adopt(dataset: Any, replacement: Any) -> None:
    """Makes a ``TFRecordDataset`` that has just been made deliver ``replacement`` instead."""
    if _HAS_SPECS:
        dataset._variant_tensor_attr = replacement._variant_tensor
    dataset._impl = replacement


def unwrapped(dataset: Any) -> Any:
    """The dataset inside the adapters for the version 1 API."""
    while _HAS_SPECS and isinstance(dataset, _dataset_ops.DatasetV1Adapter):
        dataset = dataset._dataset
    return dataset


def kind_of(dataset: Any) -> str:
    """The name of a dataset's class, in the form that all runtimes share, as in "TensorSlice"."""
    return type(unwrapped(dataset)).__name__.lstrip("_").partition("Dataset")[0]


def inputs_of(dataset: Any) -> List[Any]:
    return list(unwrapped(dataset)._inputs())


def sliced_tensors(dataset: Any) -> List[Any]:
    """The tensors of a ``from_tensor_slices`` dataset."""
    tensors = unwrapped(dataset)._tensors
    return list(tensors) if isinstance(tensors, list) else nest.flatten(tensors)


def is_endless_repeat(dataset: Any) -> bool:
    count = getattr(unwrapped(dataset), "_count", None) if "Repeat" in kind_of(dataset) else None
    value = None if count is None else constant_value(count)
    return value is not None and value < 0


def caches_in_memory(dataset: Any) -> bool:
    return constant_value(unwrapped(dataset)._filename) in (b"", "")


def reapplied(dataset: Any, sources: Sequence[Stream], layout: Layout) -> Stream:
    """The op of a stock dataset such as ``shuffle``, with its arguments and seeds, on other elements."""
    if not _HAS_SPECS:
        clone = copy.copy(dataset)
        for name, source in zip(("_input_dataset", "_dataset_to_concatenate"), sources):
            setattr(clone, name, flat_dataset(source))
        if "_output_shapes" in vars(clone):
            clone._output_shapes = tuple(layout.shapes)
        return Stream(clone._as_variant_tensor, layout)

    def variant() -> Any:
        op = dataset._variant_tensor.op
        attrs = {name: value for name, value in op.node_def.attr.items() if not name.startswith("_")}
        lists = tf.AttrValue.ListValue
        attrs["output_types"] = tf.AttrValue(list=lists(type=[dtype.as_datatype_enum for dtype in layout.types]))
        attrs["output_shapes"] = tf.AttrValue(list=lists(shape=[shape.as_proto() for shape in layout.shapes]))
        inputs = [source.variant() for source in sources] + list(op.inputs)[len(sources) :]
        return tf.get_default_graph().create_op(op.type, inputs, [tf.variant], attrs=attrs).outputs[0]

    return Stream(variant, layout)


def function_of(dataset: Any, layout: Layout) -> Function:
    """The function that a stock ``map``, ``filter``, ``flat_map`` or ``interleave`` has traced."""
    attributes = vars(unwrapped(dataset))
    traced = attributes.get("_map_func") or attributes["_predicate"]
    handle = traced.function if _HAS_SPECS else traced
    return Function(handle, list(handle.captured_inputs), layout)


def map_parallelism(dataset: Any) -> Optional[Any]:
    """The ``num_parallel_calls`` tensor of a stock ``map``."""
    return getattr(unwrapped(dataset), "_num_parallel_calls", None)


def ends_on_out_of_range(dataset: Any) -> bool:
    """Whether a stock ``map`` takes ``OutOfRangeError`` from its function for the end of the data."""
    return not getattr(unwrapped(dataset), "_preserve_cardinality", False)


def record_reader_class() -> Any:
    readers = internal("data.ops.readers")
    return readers.TFRecordDatasetV2 if _HAS_SPECS else readers.TFRecordDataset


def file_names_of(reader: Any) -> Any:
    """The dataset of file names that a stock ``TFRecordDataset`` made of its first argument."""
    return unwrapped(reader)._filenames


def parallel_reads_of(reader: Any) -> Any:
    return reader._num_parallel_reads


def read_files(names: Any, read: Any, num_parallel_reads: Any) -> Any:
    """Applies ``read`` to each name, and merges the results in the order that ``TFRecordDataset`` would."""
    readers = internal("data.ops.readers")
    if _HAS_SPECS:
        return readers._create_dataset_reader(without_autograph(read), names, num_parallel_reads)
    if num_parallel_reads is None:
        return names.flat_map(read)
    return readers.ParallelInterleaveDataset(names, read, num_parallel_reads, 1, False, None, None)


def without_autograph(function: Any) -> Any:
    """Keeps AutoGraph out of one of our functions, but not out of the user's functions that it passes on."""
    if not _HAS_SPECS:
        return function
    contexts = internal("autograph.core.ag_ctx")

    @functools.wraps(function)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        with contexts.ControlStatusCtx(contexts.Status.UNSPECIFIED):
            return function(*args, **kwargs)

    return tf.autograph.experimental.do_not_convert()(unconverted)


def as_stock_would_call(function: Any) -> Any:
    """``function`` with AutoGraph applied as ``Dataset.map`` would apply it here."""
    if not _HAS_SPECS:
        return function
    context = internal("autograph.core.ag_ctx").control_status_ctx()
    return internal("autograph.impl.api").tf_convert(function, context)


def iterator_makers() -> List[Tuple[Any, str]]:
    """The methods that every way to make an iterator of a dataset ends in."""
    prefix = "_" if _HAS_SPECS else ""
    return [(DATASET_CLASSES[-1], prefix + name) for name in ("make_one_shot_iterator", "make_initializable_iterator")]


def iterator_saveable_class() -> Any:
    if VERSION >= (2, 0):
        return internal("data.ops.iterator_ops")._IteratorSaveable
    module = internal("data.experimental.ops.iterator_ops")
    return getattr(module, "_Saveable", None) or internal("data.ops.iterator_ops")._IteratorSaveable


def lazy_iterator(dataset: Any) -> Any:
    """An initializable iterator that never reads ahead, as TensorFlow 2's would."""
    if not _HAS_SPECS:
        return as_own(dataset).make_initializable_iterator()
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    if VERSION >= (2, 0):
        options.autotune.enabled = options.experimental_optimization.inject_prefetch = False
    return tf.data.make_initializable_iterator(as_own(dataset.with_options(options)))


class _Own:
    """Is attached to a dataset of ours."""


def as_own(dataset: Any) -> Any:
    """Marks a dataset to which no guard is to be added."""
    attached_or_new(unwrapped(dataset), _Own)
    return dataset


def is_own(dataset: Any) -> bool:
    return attached(unwrapped(dataset), _Own) is not None


def once_per_session(make: Callable[[], Any]) -> Any:
    """An iterator that calls ``make`` once in each session, and then repeats the int64 that this returned."""

    def repeated(_: Any) -> Any:
        return tf.data.Dataset.from_tensors(py_call(make, [], INDEX)[0]).repeat()

    return as_own(tf.data.Dataset.range(1).flat_map(without_autograph(lambda i: repeated(i)))).make_one_shot_iterator()
