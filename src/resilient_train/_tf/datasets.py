"""Between ``tf.data.Dataset`` and the ops behind it."""

import functools
from typing import Any, Callable, List, NamedTuple, Tuple

from resilient_train._tf import stock_graph
from resilient_train._tf.attached import attach, attached, attached_or_new, wrap_method
from resilient_train._tf.core import VERSION, internal, tf
from resilient_train._tf.dataset_graph import StockVariant
from resilient_train._tf.functions import Layout

_dataset_ops = internal("data.ops.dataset_ops")
_iterator_ops = internal("data.ops.iterator_ops")
nest = internal("data.util.nest")

_V1 = getattr(_dataset_ops, "DatasetV1", None)
#: The classes that define the methods of a dataset.
DATASET_CLASSES: Any = (_dataset_ops.DatasetV2, _V1) if _V1 else (_dataset_ops.Dataset,)
_Base: Any = DATASET_CLASSES[0]
#: Whether the guards for ``tf.data`` can be built on this runtime.
SUPPORTED = hasattr(_Base, "_inputs") and hasattr(_Base, "window")
#: Whether a dataset makes its ops when it is made. If not, it makes them anew for each use.
_HAS_OWN_OPS = hasattr(_Base, "_variant_tensor")
#: The names under which releases say what an element is, the oldest last.
_STRUCTURE = [name for name in ("element_spec", "_element_structure") if hasattr(_Base, name)][:1] or [
    "output_classes",
    "output_types",
    "output_shapes",
]


def is_dataset(value: Any) -> bool:
    return isinstance(value, DATASET_CLASSES)


def types_and_shapes(dataset: Any) -> Tuple[Any, Any]:
    """Both are nests."""
    if hasattr(_dataset_ops, "get_legacy_output_types"):
        return _dataset_ops.get_legacy_output_types(dataset), _dataset_ops.get_legacy_output_shapes(dataset)
    return dataset.output_types, dataset.output_shapes


def yields_tuples(dataset: Any) -> bool:
    """Whether a function gets the parts of an element as separate arguments."""
    return type(types_and_shapes(dataset)[0]) is tuple


def flat_layout(dataset: Any) -> Layout:
    """Of the tensors that its ops pass on."""
    attrs = dataset._flat_structure if hasattr(dataset, "_flat_structure") else _dataset_ops.flat_structure(dataset)
    return Layout(list(attrs["output_types"]), list(map(tf.TensorShape, attrs["output_shapes"])))


def tensor_names(dataset: Any) -> List[str]:
    """For each of those, its keys and positions in an element, as in "0/image"."""

    def paths(value: Any) -> List[Tuple[str, ...]]:
        if not nest.flatten(value) or (nest.flatten(value)[0] is value):
            return [()] * len(nest.flatten(value))
        keys = sorted(value) if hasattr(value, "keys") else getattr(value, "_fields", range(len(value)))
        parts = [value[key] for key in keys] if hasattr(value, "keys") else value
        return [(str(key), *path) for key, part in zip(keys, parts) for path in paths(part)]

    return ["/".join(path) for path in paths(types_and_shapes(dataset)[0])]


def is_batched(dataset: Any) -> bool:
    """Whether a batch is made above, and not taken apart again."""
    name = type(dataset).__name__
    if "Unbatch" in name:
        return False
    inputs = [dataset._dataset] if name == "DatasetV1Adapter" else dataset._inputs()
    return "Batch" in name or "GroupByWindow" in name or any(map(is_batched, inputs))


class Optimisations(NamedTuple):
    """What TensorFlow would do to a dataset. The guards do it themselves."""

    fuses_shuffle_and_repeat: bool = False
    drops_no_ops: bool = False
    fuses_map_and_batch: bool = False
    runs_maps_in_parallel: bool = False
    prefetches_at_end: bool = False
    #: A one-shot iterator makes the ops of a dataset again for each op that reads it.
    copies_for_each_reader: bool = False


def _options(dataset: Any) -> Any:
    return dataset._options_attr if hasattr(dataset, "_options_attr") else dataset.options()


def optimisations_of(dataset: Any, consumer: Any = None) -> Optimisations:
    """``consumer`` is what reads it, if that is no iterator of its own. Most of those ignore options outside of ops."""
    is_ignored = consumer is not None and not hasattr(dataset, "_options_attr")
    if is_ignored and not (VERSION >= (1, 13) and type(consumer).__name__ == "MultiDeviceIterator"):
        return Optimisations()
    options = _options(dataset)
    chosen = getattr(options, "experimental_optimization", options)
    by_default = chosen is not options and getattr(chosen, "apply_default_optimizations", None) is not False
    if getattr(dataset, "_has_captured_ref", bool)():
        return Optimisations()

    def is_on(name: str, default: bool = True) -> bool:
        value = getattr(chosen, name, False)
        return by_default and default if value is None else value

    tunes = hasattr(options, "autotune") and options.autotune.enabled is not False
    return Optimisations(
        is_on("shuffle_and_repeat_fusion"),
        is_on("noop_elimination"),
        is_on("map_and_batch_fusion"),
        tunes and is_on("map_parallelization"),
        tunes and is_on("inject_prefetch"),
    )


def _without_rewrites(options: Any) -> Any:
    """The same threads and tuning. TensorFlow's rewrites would fuse our ops, or let them deliver out of order."""
    plain = tf.data.Options()
    for name in ("experimental_autotune", "experimental_threading", "experimental_stats", "threading", "autotune"):
        if name in dir(type(options)) and not ("threading" in dir(type(options)) and name.startswith("experimental")):
            if getattr(options, name) is not None:
                setattr(plain, name, getattr(options, name))
    if VERSION[:2] == (1, 13):  # Its tuner segfaults where two iterators inside a function have one name.
        plain.experimental_autotune = False
    chosen = getattr(options, "experimental_optimization", None)
    if chosen is not None:
        plain.experimental_optimization = type(chosen)()
        plain.experimental_optimization.apply_default_optimizations = False
        if getattr(chosen, "autotune", None) is not None:
            plain.experimental_optimization.autotune = chosen.autotune
    return plain


def _init(self: Any, stock: Any, rewrite: Callable[[Any], Any], options: Any, is_final: bool) -> None:
    self.stock, self.rewrite, self.own_options, self.is_final = stock, rewrite, options, is_final
    _Base.__init__(self, *[_variant(self)] if _HAS_OWN_OPS else [])


def _variant(self: Any) -> Any:
    if _HAS_OWN_OPS:
        stock = self.stock._variant_tensor
    elif self.is_final and VERSION >= (1, 13):  # Later seeds go by the number of ops, with those for its options.
        stock = self.stock._apply_options()._as_variant_tensor()
    else:
        stock = self.stock._as_variant_tensor()
    device = tf.DeviceSpec.from_string(stock.device)
    # An iterator on the first CPU cannot run our functions in its own thread if they are placed on another.
    is_later_cpu = device.device_type == "CPU" and device.device_index
    with tf.device("" if is_later_cpu else stock.device), tf.control_dependencies(None), stock_graph.own_scope("input"):
        variant = self.rewrite(stock)
    if variant is not stock:
        stock_graph.stands_for(variant, stock)
        attach(variant.op, StockVariant, StockVariant(stock))
    return variant


def _of_stock(name: str) -> Any:
    return property(lambda self: getattr(self.stock, name))


_Rewritten: Any = type(_Base)(
    "GuardedDataset",
    (_Base,),
    {
        "__init__": _init,
        "_inputs": lambda self: [self.stock],
        "options": lambda self: self.own_options,
        **({} if _HAS_OWN_OPS else {"_as_variant_tensor": _variant}),
        **{name: _of_stock(name) for name in _STRUCTURE},
    },
)


def rewritten(stock: Any, rewrite: Callable[[Any], Any], is_final: bool) -> Any:
    """A dataset with the elements' structure and the API of ``stock``, and ``rewrite`` of its variant.

    TensorFlow does not optimise one that ``is_final``, unless the variant has stayed the same.
    """
    options = _without_rewrites(_options(stock)) if is_final else _options(stock)
    dataset = _Rewritten(stock, rewrite, options, is_final)
    if _HAS_OWN_OPS and dataset._variant_tensor is stock._variant_tensor:
        return stock
    if hasattr(stock, "_options_attr"):  # Here the options travel in ops, which do not reach out of a function.
        dataset._options_attr = tf.data.Options()
        with stock_graph.own_scope("input"):
            dataset = dataset.with_options(options)
        stock_graph.stands_for(dataset._variant_tensor, stock._variant_tensor)
        attach(dataset._variant_tensor.op, StockVariant, StockVariant(stock._variant_tensor))
    dataset = _dataset_ops.DatasetV1Adapter(dataset) if _V1 and isinstance(stock, _V1) else dataset
    for name in (
        name
        for name in ("_apply_options", "_apply_debug_options")
        if is_final and _HAS_OWN_OPS and hasattr(stock, name)
    ):
        wrap_method(dataset, name, functools.partial(_with_options_applied, dataset, stock, name))
    return dataset


def _with_options_applied(dataset: Any, stock: Any, method: str) -> Any:
    """Is called as an iterator is made, perhaps inside a function. The stock ops are made there too, and never run."""
    if tf.get_default_graph().building_function:  # This lets it copy them.
        stock_graph.stands_for(dataset._variant_tensor, stock._variant_tensor)
    optimised = getattr(stock, method)()
    with stock_graph.own_scope("input"):
        ours = getattr(type(dataset), method)(dataset)
    stock_graph.stands_for(ours._variant_tensor, optimised._variant_tensor)
    return ours


def _autograph_contexts() -> Any:
    """None where ``Dataset.map`` applies no AutoGraph."""
    try:
        return internal("autograph.core.ag_ctx") if _STRUCTURE == ["element_spec"] else None
    except ImportError:
        return None


def without_autograph(function: Any) -> Any:
    """Keeps AutoGraph out of one of our functions, but not out of the user's functions that it passes on."""
    contexts = _autograph_contexts()
    if not contexts:
        return function

    @functools.wraps(function)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        with contexts.ControlStatusCtx(contexts.Status.UNSPECIFIED):
            return function(*args, **kwargs)

    return tf.autograph.experimental.do_not_convert()(unconverted)


def as_stock_would_call(function: Any) -> Any:
    """``function`` with AutoGraph applied as ``Dataset.map`` would apply it here."""
    contexts = _autograph_contexts()
    return internal("autograph.impl.api").tf_convert(function, contexts.control_status_ctx()) if contexts else function


def iterator_makers() -> List[Tuple[Any, str]]:
    """The methods of a dataset that make a one-shot iterator of it, and an initializable one."""
    owner = DATASET_CLASSES[-1]
    names = ("make_one_shot_iterator", "make_initializable_iterator")
    return [(owner, "_" + name if hasattr(owner, "_" + name) else name) for name in names]


def iterator_initializer() -> Tuple[Any, str]:
    """The method that binds an iterator to a dataset later."""
    return _iterator_ops.Iterator, "make_initializer"


def device_copiers() -> List[Tuple[Any, str]]:
    """The constructors that take a dataset first, and read it ahead from another device."""
    copies = internal("data.experimental.ops.prefetching_ops")
    classes = [getattr(copies, name, None) for name in ("_CopyToDeviceDataset", "_PrefetchToDeviceDataset")]
    classes.append(internal("data.ops.multi_device_iterator_ops").MultiDeviceIterator)
    return [(owner, "__init__") for owner in classes if owner]


def op_of_iterator(iterator: Any) -> Any:
    """None for anything else."""
    return getattr(getattr(iterator, "_iterator_resource", None), "op", None)


def iterator_serializers() -> List[Tuple[Any, str]]:
    """Every way to save or restore an iterator goes through these."""
    return [(internal("ops.gen_dataset_ops"), name) for name in ("serialize_iterator", "deserialize_iterator")]


class _Own:
    """Is attached to a dataset to which no guard is to be added."""


def as_own(dataset: Any) -> Any:
    attached_or_new(dataset, _Own)
    return dataset


def is_own(dataset: Any) -> bool:
    """Also if it is built on such a one."""
    inputs = [dataset._dataset] if type(dataset).__name__ == "DatasetV1Adapter" else dataset._inputs()
    return attached(dataset, _Own) is not None or any(map(is_own, inputs))
