"""Puts the guards into readers and queue runners."""

import inspect
from typing import Any, Callable, List

from resilient_train._input.queue_reader import QueueReader
from resilient_train._input.queue_runner import guard_runner
from resilient_train._input.validation import checked, with_declared
from resilient_train._patching.datasets import InputScope
from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._tf import queues, stock_graph, tf
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.function_defs import OWN

_READER_METHODS = ("read", "read_up_to", "num_records_produced", "num_work_units_completed", "reset")


def _record_reader(method: str) -> Callable[..., Any]:
    def replacement(scope: InputScope, original: Original, reader: Any, *args: Any, **kwargs: Any) -> Any:
        stock = original(reader, *args, **kwargs)
        with stock_graph.own_ops(), tf.name_scope(OWN + "reader"):
            salvaging = attached_or_new(reader, QueueReader, lambda: QueueReader(scope.context()))
            ours = getattr(salvaging, method)(*args, **kwargs)
        stock_graph.stands_for(*(each[0] if isinstance(each, tuple) else each for each in (ours, stock)))
        return ours

    return replacement


def _read_whole_file(scope: InputScope, original: Original, reader: Any, queue: Any, name: Any = None) -> Any:
    """The stock reader stays on a missing file for ever."""
    tf.no_op()  # The seeds of later ops go by the number of stock's.
    with stock_graph.own_ops(), tf.name_scope(name, "ReaderRead"):
        path = queues.dequeue_name(queue)
        return queues.Read(path, tf.read_file(path))


def _new_runner(scope: InputScope, original: Original, runner: Any, *args: Any, **kwargs: Any) -> None:
    original(runner, *args, **kwargs)
    if runner.enqueue_ops:
        guard_runner(scope.context(), runner)


def _batch(scope: InputScope, original: Original, given: Any, *args: Any, **kwargs: Any) -> Any:
    """A list of tensors is one example, whose parts ``validate`` gets as its arguments."""
    validate = with_declared(scope.context(), scope.validate)
    if validate is None or inspect.signature(original).bind(given, *args, **kwargs).arguments.get("enqueue_many"):
        return original(given, *args, **kwargs)

    def validated(example: Any) -> Any:
        if isinstance(example, dict):
            return checked(validate, is_tuple=False)(example)
        return list(checked(validate, is_tuple=True)(*example))

    scope.has_validated = True
    examples = [validated(example) for example in given] if "join" in original.__name__ else validated(given)
    return original(examples, *args, **kwargs)


def _replacements() -> List[Replacement]:
    return [Replacement(tf.TFRecordReader, method, _record_reader(method)) for method in _READER_METHODS] + [
        Replacement(tf.WholeFileReader, "read", _read_whole_file),
        Replacement(queues.runner_class(), "__init__", _new_runner),
        *[Replacement(*batcher, _batch) for batcher in queues.batchers()],
    ]


QUEUES: Patch[InputScope] = Patch(_replacements)
