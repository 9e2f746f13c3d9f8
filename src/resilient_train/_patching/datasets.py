"""Puts the guards into the ``tf.data`` calls that the user's code makes."""

import inspect
from typing import Any, Callable, Dict, List, Optional

from resilient_train._input.context import GraphInputs, supported
from resilient_train._input.guarded_dataset import guarded
from resilient_train._input.validation import before_cutting, checked, with_declared
from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._tf import datasets, stock_graph, tf
from resilient_train._tf.attached import attached, attached_or_new
from resilient_train._tf.core import constant_value, executing_eagerly
from resilient_train._tf.iterators import initializers_of
from resilient_train._tf.run_calls import leaves
from resilient_train._tf.saved_iterators import SavedIterator

_BATCHERS = ("batch", "padded_batch", "bucket_by_sequence_length", "group_by_window", "ragged_batch", "sparse_batch")
_AUTOTUNE = -1
_WRAPPERS = ("tensorflow.python.autograph", "tensorflow.python.util", "resilient_train._patching.patch")


class InputScope:
    """One ``input_fn`` call, or one protected block.

    Args:
        context: Gives the context of the graph that is being built.
        validate: Checks each example before it is batched.
    """

    def __init__(self, context: Callable[[], GraphInputs], validate: Optional[Callable[..., Any]] = None) -> None:
        self.context = context
        self.validate = validate
        self.has_validated = False

    def validated(self, dataset: Any) -> Any:
        validate = with_declared(self.context(), self.validate and datasets.as_stock_would_call(self.validate))
        if validate is None or datasets.is_batched(dataset):
            return dataset
        self.has_validated = True
        with stock_graph.own_ops():
            return dataset.map(datasets.without_autograph(checked(validate, datasets.yields_tuples(dataset))))

    def finished(self, dataset: Any, consumer: Any = None, is_one_shot: bool = False) -> Any:
        """The dataset that an iterator is about to be made of, or that ``consumer`` is about to read."""
        if datasets.is_own(dataset):
            return dataset
        is_checked = self.has_validated and self.validate  # A block's scope outlives one dataset.
        return guarded(self.context(), dataset if is_checked else self.validated(dataset), consumer, is_one_shot)


def _called_by_user() -> bool:
    """TensorFlow also batches and expands for its own ends, where there is no example to check."""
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


def _expand(scope: InputScope, original: Original, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    return original(before_cutting(scope.context(), dataset), *args, **kwargs)


def _batch(scope: InputScope, original: Original, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    return original(scope.validated(dataset), *args, **kwargs)


def _apply(scope: InputScope, original: Original, dataset: Any, transformation_func: Any) -> Any:
    """TensorFlow's transformations for ``apply`` are closures, which say what they are by name and what they got."""
    maker, _, inner = getattr(transformation_func, "__qualname__", "").partition(".<locals>.")
    if not (inner and transformation_func.__module__.startswith("tensorflow")):
        return original(dataset, transformation_func)
    given: Dict[str, Any] = dict(inspect.getclosurevars(transformation_func).nonlocals)
    if maker.startswith("map_and_batch"):
        if with_declared(scope.context(), scope.validate) is None:
            return original(dataset, transformation_func)
        method = dataset.map_with_legacy_function if "legacy" in maker else dataset.map
        calls = constant_value(tf.convert_to_tensor(given["num_parallel_calls"]))  # Its type differs by version.
        examples = scope.validated(method(given["map_func"], _AUTOTUNE if calls is None else int(calls)))
        return examples.batch(given["batch_size"], given["drop_remainder"])
    if maker == "parse_example_dataset":  # Its own op cannot carry tags, nor be run again on a part of a batch.
        parse = datasets.without_autograph(lambda records: tf.parse_example(records, given["features"]))
        original(dataset, transformation_func)  # The seeds of later ops go by the number of these.
        with stock_graph.own_ops():
            return dataset.map(parse, given["num_parallel_calls"])
    is_batcher = ("batch" in maker and maker != "unbatch") or maker in _BATCHERS
    return original(scope.validated(dataset) if is_batcher else dataset, transformation_func)


def _iterator(scope: InputScope, original: Original, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    return original(scope.finished(dataset), *args, **kwargs)


def _one_shot_iterator(scope: InputScope, original: Original, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    return original(scope.finished(dataset, is_one_shot=True), *args, **kwargs)


def _consumer(scope: InputScope, original: Original, consumer: Any, *args: Any, **kwargs: Any) -> Any:
    """For a method whose first argument is the dataset that it reads."""
    if args:
        args = (scope.finished(args[0], consumer), *args[1:])
    kwargs.update({key: scope.finished(value, consumer) for key, value in kwargs.items() if datasets.is_dataset(value)})
    initializer = original(consumer, *args, **kwargs)
    saved = attached(datasets.op_of_iterator(consumer), SavedIterator)
    if saved:
        _unguard(saved, initializer)
    return initializer


def saved_iterator(scope: object, original: Original, resource_handle: Any, *args: Any, **kwargs: Any) -> Any:
    """For the ops that save and restore one."""
    result, iterator = original(resource_handle, *args, **kwargs), getattr(resource_handle, "op", None)
    if iterator is None or iterator.graph.building_function or attached(getattr(result, "op", result), SavedIterator):
        return result
    _saved(iterator).note_use(getattr(result, "op", result))
    return result


def checkpoint_attribute(scope: object, original: Original, checkpoint: Any, name: str, value: Any) -> Any:
    """A ``Checkpoint`` makes those ops only at its first save."""
    for iterator in filter(None, map(datasets.op_of_iterator, leaves(value))):
        _saved(iterator)
    return original(checkpoint, name, value)


def _saved(iterator: Any) -> SavedIterator:
    saved = attached(iterator, SavedIterator)
    if saved is None:
        saved = attached_or_new(iterator, SavedIterator, lambda: SavedIterator(iterator))
        attached_or_new(iterator.graph, GraphInputs).saved_iterators.append(saved)
        for initializer in [None] if iterator.type == "OneShotIterator" else initializers_of(iterator):
            _unguard(saved, initializer)
    return saved


def _unguard(saved: SavedIterator, initializer: Any) -> None:
    context = attached_or_new(saved.op.graph, GraphInputs)
    if saved.unguard(initializer, context.pipeline_of(saved.op, initializer)) and not saved.gets_guards(initializer):
        context.ledger.warn_once(
            "The input's iterator is saved in checkpoints and cannot give its batches again, so it is not guarded: a "
            "fault in it stops the run. That takes seeds for its shuffles, and no cache file. Or do "
            "not save it: a protected run restores the input's position itself."
        )


def _replacements() -> List[Replacement]:
    methods = {"flat_map": _expand, "interleave": _expand, "apply": _apply, **dict.fromkeys(_BATCHERS, _batch)}
    found = [
        Replacement(owner, name, _for_user(replacement))
        for owner in datasets.DATASET_CLASSES
        for name, replacement in methods.items()
        if name in vars(owner)
    ]
    if datasets.SUPPORTED:
        found += [Replacement(*name, saved_iterator) for name in datasets.iterator_serializers()]
        makers = zip(datasets.iterator_makers(), (_one_shot_iterator, _iterator))
        found += [Replacement(*maker, _for_user(replacement, any_caller=True)) for maker, replacement in makers]
        consumers = [datasets.iterator_initializer(), *datasets.device_copiers()]
        found += [Replacement(*consumer, _for_user(_consumer, any_caller=True)) for consumer in consumers]
    return found


DATASETS: Patch[InputScope] = Patch(_replacements)
