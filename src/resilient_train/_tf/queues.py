"""Queues of file names, and readers."""

import collections
from typing import Any, List, NamedTuple, Optional, Tuple

from resilient_train._tf.core import internal, tf
from resilient_train._tf.graphs import file_names_behind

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
