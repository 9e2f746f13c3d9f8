"""Runs a queue runner's op so that a bad example costs that example, and not the thread.

The op runs in two halves: first all that takes from a reader, a queue or an iterator, then the user's work, fed with
what was taken. So a failure drops a whole tuple, its values are known, and it can be tried again.
"""

import contextlib
import itertools
import threading
from typing import Any, Callable, List, Optional, Sequence, Tuple

from resilient_train._diagnosis import Phase
from resilient_train._tf import datasets, graphs, replay, tf
from resilient_train.data._judge import Judge
from resilient_train.data._lineage import Lineage
from resilient_train.data._monitor import Monitor, Place
from resilient_train.data._python_errors import PythonErrors

#: A queue runner's examples are counted apart from those of the readers and the dataset guards.
_levels = itertools.count(1000)
_PLUMBING = ("Const", "Identity", "NoOp", "QueueEnqueue", "FIFOQueue", "PaddingFIFOQueue", "RandomShuffleQueue")
_WRITES = ("Assign", "Apply", "Scatter", "Accumulator")


class _QueueClosed(BaseException):
    """Gets TensorFlow's error for the end of a session past the judge."""


class _Work:
    """The second half of the op, in the form in which the judge takes a second look."""

    def __init__(self, op: Any, sources: List[Any], ops: List[Any]) -> None:
        self.python = PythonErrors(op.graph, [each.node_def for each in ops], ends_on_stop=True)
        self.thread = threading.local()
        self._op, self._sources = op, sources
        self._paths = [each.inputs[0] for each in ops if each.type == "ReadFile" and not graphs.in_control_flow(each)]

    def element_of(self, values: Sequence[Any]) -> Sequence[Any]:
        return [value for tensor, value in zip(self._sources, values) if not _is_key(tensor)]

    def error_for(self, values: Sequence[Any]) -> Optional[BaseException]:
        error = replay.error_of(self.thread.session, self._op, list(zip(self._sources, values)))
        if isinstance(error, tf.errors.CancelledError):
            raise _QueueClosed() from error
        return self.python.behind(error)

    def tag_of(self, values: Sequence[Any]) -> Tuple[Any, Any]:
        """A record's file and offset, or else the files that the work reads."""
        for tensor, value in zip(self._sources, values):
            if _is_key(tensor) and isinstance(value, bytes):
                path, _, offset = value.rpartition(b":")
                return path, int(offset)
        feeds, paths = list(zip(self._sources, values)), []
        for path in self._paths:
            if any(path is source for source in self._sources) or not replay.error_of(
                self.thread.session, path.op, feeds
            ):
                paths.append(self.thread.session.run(path, dict(feeds)))
        return b"\0".join(paths), -1


def _is_key(tensor: Any) -> bool:
    return graphs.OWN_PULL in tensor.op.name and tensor.value_index == 0


class GuardedEnqueue:
    """One enqueue op, for all its threads and sessions."""

    def __init__(self, monitor: Monitor, op: Any, pulls: List[Any], ops: List[Any]) -> None:
        self._monitor, self._pulls = monitor, pulls
        self._sources = [tensor for pull in pulls for tensor in pull.outputs]
        self._work = _Work(op, self._sources, ops)
        batched = any(
            pull.type.startswith(("QueueDequeueMany", "QueueDequeueUpTo", "ReaderReadUpTo")) for pull in pulls
        )
        own = [pull for pull in pulls if graphs.OWN_PULL in pull.name]
        batched |= any(pull.outputs[0].shape.ndims for pull in own)
        lineage = Lineage(level=next(_levels), batched=batched, raw_records=len(own) == len(pulls) == 1)
        self._judge = Judge(monitor, Place(monitor, op), self._work, lineage, same_every_time=False)

    @classmethod
    def of(cls, monitor: Monitor, op: Any) -> Optional["GuardedEnqueue"]:
        """None for an op that has no example to fail on, or cannot be cut in two."""
        found = graphs.ops_before([op], graphs.is_pull)
        pulls = [each for each in found if graphs.is_pull(each)]
        ops = [each for each in found if not graphs.is_pull(each)]
        if not pulls or all(each.type.startswith(_PLUMBING) for each in ops):
            return None
        can_feed = all(datasets.fits_py_func(tensor) for pull in pulls for tensor in pull.outputs)
        is_awaited = any(graphs.is_pull(before) for each in ops for before in each.control_inputs)
        if any(word in each.type for each in ops for word in _WRITES if not each.type.startswith("TensorArray")):
            why = "changes variables"
        elif is_awaited or not can_feed or any(map(graphs.in_control_flow, pulls)):
            why = "reads under a condition or in a loop, or reads values that cannot be fed"
        else:
            return cls(monitor, op, pulls, ops)
        message = "The queue runner of {} {}, so it is not guarded: an error in it stops the run."
        monitor.ledger.warn_once(message.format(op.name, why))
        return None

    def in_session(self, session: Any) -> Callable[[], None]:
        """What one thread calls again and again."""
        take = replay.fetcher(session, self._sources)

        def enqueue() -> None:
            self._work.thread.session = session
            values = self._take(take)
            try:
                serial = self._judge.admit(1)
                if self._work.error_for(values) is not None:
                    self._deal_with(serial, values)
            except StopIteration:
                raise tf.errors.OutOfRangeError(None, None, "A py_func has ended the data.") from None
            except _QueueClosed as closed:
                raise closed.__cause__ or closed from None

        return enqueue

    def _take(self, take: Callable[[], List[Any]]) -> List[Any]:
        try:
            return take()
        except tf.errors.OpError as error:
            self._monitor.check()
            if len(self._pulls) > 1 or not self._pulls[0].type.startswith("ReaderRead"):
                raise
            pending = [error]

        def again() -> List[Any]:  # A stock reader stays at its place, so a passing fault of the storage costs nothing.
            if pending:
                raise pending.pop()
            return take()

        return self._monitor.recovery().call(again, Phase.READ)

    def _deal_with(self, serial: int, values: List[Any]) -> None:
        with contextlib.closing(self._judge.verdicts(serial, *self._work.tag_of(values), *values)) as verdicts:
            next(verdicts, None)  # A second look that passes has enqueued the example.
