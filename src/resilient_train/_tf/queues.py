"""Queues of file names, and readers."""

import collections
import copy
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

from resilient_train._tf.core import internal, tf
from resilient_train._tf.function_defs import new_name
from resilient_train._tf.functions import py_call
from resilient_train._tf.graphs import file_names_behind
from resilient_train._tf.streams import INDEX

#: What a reader's ``read`` returns.
Read = collections.namedtuple("Read", ["key", "value"])


def dequeue_name(queue: Any) -> Any:
    """A reader takes a queue, or its handle."""
    if isinstance(queue, tf.Tensor):
        queue = tf.QueueBase([tf.string], None, None, queue)
    name = queue.dequeue()
    return tf.reshape(next(iter(name.values())) if isinstance(name, dict) else name, [])


def names_in(queue: Any) -> List[str]:
    """The files that a ``string_input_producer`` gives out, if that is known without a session."""
    handle = getattr(queue, "queue_ref", queue)
    fillers = [op for op in handle.consumers() if op.type.startswith("QueueEnqueueMany")]
    return [name for op in fillers for name in file_names_behind(op.inputs[1])]


class StockRead(NamedTuple):
    reader: Any
    queue: Any
    #: The tensor that ``read_up_to`` got, or None for ``read``.
    up_to: Any


def stock_record_read(op: Any) -> Optional[StockRead]:
    """The arguments of an op that reads from a stock ``TFRecordReader``."""
    if not (op.type.startswith("ReaderRead") and op.inputs[0].op.type.startswith("TFRecordReader")):
        return None
    return StockRead(op.inputs[0].op, op.inputs[1], op.inputs[2] if "UpTo" in op.type else None)


def runner_class() -> Any:
    return internal("training.queue_runner_impl").QueueRunner


def batchers() -> List[Tuple[Any, str]]:
    """The functions that ``tf.train.batch`` and all its kin end in. Those named "join" take a list of examples."""
    return [
        (internal("training.input"), name)
        for name in ("_batch", "_shuffle_batch", "_batch_join", "_shuffle_batch_join")
    ]


class ArrayFeed:
    """The function with which ``numpy_input_fn`` or ``pandas_input_fn`` feeds one thread of its runner."""

    def __init__(self, runner: Any, thread: int) -> None:
        self._runner, self._thread = runner, thread
        self._unused = copy.copy(runner._feed_fns[thread])
        self.length, self.start, self.is_endless = self._unused._max, self._unused._trav, not self._unused._num_epochs
        columns = getattr(self._unused, "_ordered_dict_of_arrays", getattr(self._unused, "_dataframe", None))
        #: Of the queue's components, of which the first is an index.
        self.names = [] if columns is None else ["index", *map(str, columns)]

    @classmethod
    def of(cls, runner: Any, op: Any) -> Optional["ArrayFeed"]:
        thread = runner.enqueue_ops.index(op)
        is_known = type(runner._feed_fns[thread]).__name__ in ("_OrderedDictNumpyFeedFn", "_PandasFeedFn")
        return cls(runner, thread) if is_known and runner.enqueue_ops.count(op) == 1 else None

    def from_start(self) -> Callable[[], Dict[Any, Any]]:
        """Each call gives the next rows, which go round from ``start`` on."""
        return copy.copy(self._unused)

    def row(self, index: int) -> Dict[Any, Any]:
        feed = copy.copy(self._unused)
        feed._trav, feed._batch_size, feed._num_epochs = index, 1, None
        return feed()

    def replace(self, feed: Callable[[], Dict[Any, Any]]) -> None:
        """For the threads that are made from now on."""
        self._runner._feed_fns[self._thread] = feed


def is_feeding(runner: Any) -> bool:
    return hasattr(runner, "_feed_fns")


def once_per_session(make: Callable[[], Any]) -> Callable[[], Any]:
    """Gives tensors of the int64 that ``make`` returns. That is called once in each session.

    It does without ``tf.data``, for which TensorFlow 2 starts its eager runtime, and that takes a GPU's memory.
    """
    ops, attrs = internal("ops.gen_dataset_ops"), INDEX.attrs()

    def numbers() -> Any:
        number = ops.tensor_dataset(py_call(make, [], INDEX), output_shapes=INDEX.shapes)
        return ops.repeat_dataset(number, tf.constant(-1, tf.int64), **attrs)

    factory = internal("framework.function").Defun(func_name=new_name("session"))(lambda: numbers())
    iterator = ops.one_shot_iterator(dataset_factory=factory, **attrs)
    return lambda: ops.iterator_get_next(iterator, **attrs)[0]
