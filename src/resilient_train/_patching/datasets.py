"""Puts the guards into the ``tf.data`` calls that the user's code makes."""

import inspect
from typing import Any, Callable, Dict, List, Optional

from resilient_train._errors import ResilientTrainError
from resilient_train._input import transforms
from resilient_train._input.context import InputContext, supported
from resilient_train._input.provenance import attach, info_of
from resilient_train._input.validation import before_cutting, checked, with_declared
from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._tf import datasets, tf
from resilient_train._tf.core import constant_value, executing_eagerly

_BATCHERS = ("batch", "padded_batch", "bucket_by_sequence_length", "group_by_window", "ragged_batch", "sparse_batch")
_AUTOTUNE = -1
_WRAPPERS = ("tensorflow.python.autograph", "tensorflow.python.util", "resilient_train._patching.patch")


class IteratorIsSaved(ResilientTrainError):
    """Where the input comes from an ``input_fn``, this is caught and the input is built again without guards."""

    def __init__(self) -> None:
        super().__init__(
            "An iterator with guards cannot be saved in checkpoints. Either do not save it, since a protected run "
            "restores the input's position itself, or turn Policy.guard_input off."
        )


class InputScope:
    """One ``input_fn`` call, or one protected block.

    Args:
        context: Gives the context of the graph that is being built.
        validate: Checks each example before it is batched.
    """

    def __init__(self, context: Callable[[], InputContext], validate: Optional[Callable[..., Any]] = None) -> None:
        self.context = context
        self.validate = validate
        self.has_validated = False

    def validated(self, dataset: Any) -> Any:
        validate = with_declared(self.context(), self.validate and datasets.as_stock_would_call(self.validate))
        if validate is None or info_of(dataset).batched:
            return dataset
        self.has_validated = True
        check = checked(validate, type(datasets.spec_of(dataset)) is tuple)
        stock = dataset.map(datasets.without_autograph(check))
        return transforms.mapped(self.context(), dataset, stock)

    def finished(self, dataset: Any) -> Any:
        """The dataset that an iterator is about to be made of."""
        if datasets.is_own(dataset):
            return dataset
        is_checked = self.has_validated and self.validate  # A block's scope outlives one dataset.
        return transforms.with_budget_at_end(self.context(), dataset if is_checked else self.validated(dataset))


def _called_by_user() -> bool:
    """TensorFlow builds on its own ``map`` and ``zip`` in ways that a skip would break, and so do the guards."""
    frame: Any = inspect.currentframe()
    frame = frame.f_back.f_back
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_WRAPPERS):
        frame = frame.f_back
    if frame.f_code.co_name.startswith("make_batched_features_dataset"):  # It only chains what a user would.
        return True
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package not in ("tensorflow", "tensorflow_core", "tensorflow_estimator", "keras", "resilient_train")


def _for_user(replacement: Original, any_caller: bool = False) -> Original:
    def choose(scope: InputScope, original: Original, *args: Any, **kwargs: Any) -> Any:
        if (any_caller or _called_by_user()) and not executing_eagerly() and supported(scope.context()):
            return replacement(scope, original, *args, **kwargs)
        return original(*args, **kwargs)

    return choose


def _map(scope: InputScope, original: Original, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    return transforms.mapped(scope.context(), dataset, original(dataset, *args, **kwargs))


def _filter(scope: InputScope, original: Original, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    return transforms.filtered(scope.context(), dataset, original(dataset, *args, **kwargs))


def _expand(scope: InputScope, original: Original, dataset: Any, map_func: Any, *args: Any, **kwargs: Any) -> Any:
    def transform(source: Any, function: Any) -> Any:
        return original(source, function, *args, **kwargs)

    return transforms.expanded(scope.context(), before_cutting(scope.context(), dataset), map_func, transform)


def _zip(scope: InputScope, original: Original, *args: Any, **kwargs: Any) -> Any:
    stock = original(*args, **kwargs)
    return transforms.zipped(scope.context(), datasets.inputs_of(stock), stock)


def _batch(scope: InputScope, original: Original, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    return original(scope.validated(dataset), *args, **kwargs)


def _shard(scope: InputScope, original: Original, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    """Carries the tags through a ``shard`` that TensorFlow 1.12 builds of other transformations."""
    stock, before = original(dataset, *args, **kwargs), info_of(dataset)
    with_origin = before.with_origin
    if datasets.kind_of(stock) == "Shard" or with_origin is None:
        return stock

    def sharded() -> Any:
        return datasets.to_stream(original(datasets.flat_dataset(with_origin()), *args, **kwargs))

    return attach(stock, before._replace(with_origin=sharded, segment=None))


def _ignore_errors(scope: InputScope, original: Original, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    return transforms.ignoring_errors(scope.context(), dataset, lambda source: original(source, *args, **kwargs))


def _apply(scope: InputScope, original: Original, dataset: Any, transformation_func: Any) -> Any:
    """TensorFlow's transformations for ``apply`` are closures, which say what they are by name and what they got."""
    maker, _, inner = getattr(transformation_func, "__qualname__", "").partition(".<locals>.")
    if not (inner and transformation_func.__module__.startswith("tensorflow")):
        return original(dataset, transformation_func)
    given: Dict[str, Any] = dict(inspect.getclosurevars(transformation_func).nonlocals)
    if maker.startswith("map_and_batch"):
        method = dataset.map_with_legacy_function if "legacy" in maker else dataset.map
        calls = constant_value(tf.convert_to_tensor(given["num_parallel_calls"]))  # Its type differs by version.
        stock = method(given["map_func"], _AUTOTUNE if calls is None else int(calls))
        examples = scope.validated(transforms.mapped(scope.context(), dataset, stock))
        return examples.batch(given["batch_size"], given["drop_remainder"])
    if maker == "parse_example_dataset":
        parse = datasets.without_autograph(lambda records: tf.parse_example(records, given["features"]))
        return transforms.mapped(scope.context(), dataset, dataset.map(parse, given["num_parallel_calls"]))
    if maker == "parallel_interleave":
        function = given.pop("map_func")

        def transform(source: Any, replacement: Any) -> Any:
            return original(source, transformation_func.__globals__[maker](replacement, **given))

        return transforms.expanded(scope.context(), dataset, function, transform)
    if maker == "ignore_errors":
        return _ignore_errors(scope, original, dataset, transformation_func)
    if maker == "enumerate_dataset":
        return _zip(scope, original, dataset, transformation_func)
    is_batcher = ("batch" in maker and maker != "unbatch") or maker in _BATCHERS
    return original(scope.validated(dataset) if is_batcher else dataset, transformation_func)


def _records(scope: InputScope, original: Original, reader: Any, *args: Any, **kwargs: Any) -> None:
    original(reader, *args, **kwargs)
    guarded = transforms.records(scope.context(), reader, datasets.parallel_reads_of(reader))
    datasets.adopt(reader, guarded)
    attach(reader, info_of(guarded))


def _iterator(scope: InputScope, original: Original, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    return original(scope.finished(dataset), *args, **kwargs)


def _saveable(scope: InputScope, original: Original, *args: Any, **kwargs: Any) -> Any:
    if scope.context().has_guards:
        raise IteratorIsSaved()
    return original(*args, **kwargs)


def _replacements() -> List[Replacement]:
    methods: Dict[str, Any] = {
        "map": _map,
        "map_with_legacy_function": _map,
        "filter": _filter,
        "filter_with_legacy_function": _filter,
        "flat_map": _expand,
        "interleave": _expand,
        "zip": _zip,
        "enumerate": _zip,
        "shard": _shard,
        "ignore_errors": _ignore_errors,
        "apply": _apply,
    }
    methods.update(dict.fromkeys(_BATCHERS, _batch))
    found = [
        Replacement(owner, name, _for_user(replacement))
        for owner in datasets.DATASET_CLASSES
        for name, replacement in methods.items()
        if name in vars(owner)
    ]
    found.append(Replacement(datasets.record_reader_class(), "__init__", _for_user(_records, any_caller=True)))
    if datasets.SUPPORTED:
        found.append(Replacement(datasets.iterator_saveable_class(), "__init__", _saveable))
        found += [Replacement(*maker, _for_user(_iterator, any_caller=True)) for maker in datasets.iterator_makers()]
    return found


DATASETS: Patch[InputScope] = Patch(_replacements)
