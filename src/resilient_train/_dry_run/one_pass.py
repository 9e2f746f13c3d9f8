"""Makes an input end after one pass through its data, while the script builds it."""

import inspect
from typing import Any, Dict, List, Set

from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._tf import datasets, dry_run, graphs, tf
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.core import constant_value, executing_eagerly, outermost_graph

#: They name the count of a repeat that was cut short: of data, or of constants and ranges, which may only go with it.
_DATA_ONCE, _CONSTANTS_ONCE = "data_once", "constants_once"
_SOURCES_OF_DATA = ("TensorSliceDataset", "SparseTensorSliceDataset", "GeneratorDataset")
_PASSED_THROUGH = ("tensorflow", "resilient_train._patching", "resilient_train._dry_run.one_pass")


class Pass:
    """What is known of the pass through one graph's input."""

    def __init__(self) -> None:
        #: Whether the input repeats, so that it fills a batch with any number of examples.
        self.repeats = False
        #: A generator may go through its data for ever, and cannot be asked.
        self.has_generator = False
        #: Whether streams that each repeat are zipped, so that the pass ends with the shortest.
        self.may_end_early = False

    @staticmethod
    def of(graph: Any) -> "Pass":
        return attached_or_new(graph, Pass)


def _is_the_scripts() -> bool:
    """Whether the script asks for this, through TensorFlow's own helpers or not. The guards build datasets too."""
    frame: Any = inspect.currentframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PASSED_THROUGH):
        frame = frame.f_back
    name = frame.f_globals.get("__name__", "")
    return not executing_eagerly() and (not name.startswith("resilient_train._") or name.endswith("._tf.dry_run"))


def _arguments(original: Original, *args: Any, **kwargs: Any) -> Dict[str, Any]:
    return dict(inspect.signature(original).bind(*args, **kwargs).arguments)


def _ops(dataset: Any) -> List[Any]:
    return graphs.ops_before([dry_run.op_of(dataset)])


def _holds_data(ops: List[Any]) -> bool:
    """A string is data, or names a file. The exception names the rewrite that ``enumerate`` asks for."""
    strings = (out for op in ops for out in op.outputs if out.dtype == tf.string)
    return any(op.type in _SOURCES_OF_DATA for op in ops) or any(
        user.type != "RewriteDataset" for string in strings for user in string.consumers()
    )


def _cuts(ops: List[Any]) -> Set[str]:
    return {name for name in (_DATA_ONCE, _CONSTANTS_ONCE) for op in ops if op.name.rpartition("/")[2].startswith(name)}


def _once(dataset: Any, count: Any) -> Any:
    if count is not None and constant_value(tf.convert_to_tensor(count)) in (0, 1):
        return count
    Pass.of(outermost_graph()).repeats = True
    return tf.constant(1, tf.int64, name=_DATA_ONCE if _holds_data(_ops(dataset)) else _CONSTANTS_ONCE)


def _repeat(scope: object, original: Original, dataset: Any, count: Any = None, *args: Any, **kwargs: Any) -> Any:
    count = _once(dataset, count) if _is_the_scripts() else count
    with ONE_PASS.active(None):  # One class's method calls the other's.
        return original(dataset, count, *args, **kwargs)


def _shuffle_and_repeat(scope: object, original: Original, *args: Any, **kwargs: Any) -> None:
    given = _arguments(original, *args, **kwargs)
    original(**dict(given, count=_once(given["input_dataset"], given.get("count"))))


def _endless(dataset: Any) -> Any:
    with ONE_PASS.active(None):
        return dataset.repeat()


def _zip(scope: object, original: Original, zipped: Any, *args: Any, **kwargs: Any) -> None:
    """A stream of constants or noise beside the data goes on repeating, or it would end the pass."""
    if not _is_the_scripts():
        original(zipped, *args, **kwargs)
        return
    sides = args[0] if args else kwargs.pop("datasets")
    ops = {id(side): _ops(side) for side in dry_run.flat_datasets(sides)}
    constants = {key for key in ops if _cuts(ops[key]) == {_CONSTANTS_ONCE}}
    data = [found for key, found in ops.items() if key not in constants and _holds_data(found)]
    if data:
        sides = dry_run.map_datasets(lambda side: _endless(side) if id(side) in constants else side, sides)
    if (len(data) > 1 and any(map(_cuts, data))) or (not data and len(constants) > 1):
        Pass.of(outermost_graph()).may_end_early = True
    original(zipped, sides, *args[1:], **kwargs)


def _choose(scope: object, original: Original, *args: Any, **kwargs: Any) -> None:
    """``choose_from_datasets`` and ``sample_from_datasets`` go on until all their datasets have ended."""
    given = _arguments(original, *args, **kwargs)
    if _cuts(_ops(given["selector_input"])):
        given["selector_input"] = _endless(given["selector_input"])
    if "stop_on_empty_dataset" in given and any(_cuts(_ops(each)) for each in given["data_inputs"]):
        given["stop_on_empty_dataset"] = False
    original(**given)


def _from_generator(scope: object, original: Original, *args: Any, **kwargs: Any) -> Any:
    Pass.of(outermost_graph()).has_generator |= _is_the_scripts()
    return original(*args, **kwargs)


def _one_epoch(scope: object, original: Original, *args: Any, **kwargs: Any) -> Any:
    given = _arguments(original, *args, **kwargs)
    Pass.of(outermost_graph()).repeats |= given.get("num_epochs") != 1
    return original(**dict(given, num_epochs=1))


def _replacements() -> List[Replacement]:
    methods = {"repeat": _repeat, "from_generator": _from_generator}
    constructors = {"ShuffleAndRepeat": _shuffle_and_repeat, "Zip": _zip, "DirectedInterleave": _choose}
    return [
        *[
            Replacement(owner, name, methods[name])
            for owner in datasets.DATASET_CLASSES
            for name in methods
            if name in vars(owner)
        ],
        *[
            Replacement(owner, "__init__", constructors[name])
            for name in constructors
            for owner in dry_run.dataset_classes(name)
        ],
        *[Replacement(*name, _one_epoch) for name in (dry_run.epoch_limiter(), *dry_run.feeding_queue_makers())],
    ]


ONE_PASS: Patch[object] = Patch(_replacements)
