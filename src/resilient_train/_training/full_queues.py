"""Names an enqueue of the script's own that cannot fit its queue, and so may wait for ever."""

import contextlib
import threading
from typing import Any, Iterator

import numpy as np

from resilient_train._ledger import Ledger
from resilient_train._text import printable
from resilient_train._tf.effects import source_of
from resilient_train._tf.run_calls import RunCall
from resilient_train._tf.tagged_queues import takes_many
from resilient_train._training.plans import StepPlan

WAIT_SECS = 20.0
_MESSAGE = (
    "The script has waited {:g} s to enqueue {:,} elements in {}, whose capacity is {:,}. Unless another thread takes "
    "them all out, it waits for ever. Raise the capacity, or enqueue less at a time."
)


@contextlib.contextmanager
def warning_of_overflow(call: RunCall, plan: StepPlan, ledger: Ledger) -> Iterator[None]:
    """Around a run. Other threads than the main one are meant to wait."""
    enqueues = plan.ops_by_type.get("QueueEnqueue", ()) if threading.current_thread() is threading.main_thread() else ()
    with contextlib.ExitStack() as stack:
        for op in filter(takes_many, enqueues):
            queue, count = source_of(op.inputs[0]), _count(op, call)
            capacity = queue.get_attr("capacity") if "capacity" in queue.node_def.attr else -1
            if 0 <= capacity < count:
                message = _MESSAGE.format(WAIT_SECS, count, printable(queue.name), capacity)
                timer = threading.Timer(WAIT_SECS, ledger.warn_once, [message])
                timer.daemon = True
                timer.start()
                stack.callback(timer.cancel)
        yield


def _count(enqueue: Any, call: RunCall) -> int:
    """0 where neither the feeds nor the graph tell."""
    tensor = enqueue.inputs[1]
    shape = np.shape(call.flat_feeds().get(tensor, 0)) or (tensor.shape.ndims and tensor.shape.as_list())
    return (shape[0] or 0) if shape else 0
