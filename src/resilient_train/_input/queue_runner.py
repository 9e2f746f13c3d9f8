"""Runs a queue runner's op so that a bad example costs that example, and not the thread.

The op runs in two halves: first all that takes from a reader, a queue or an iterator, then the user's work, fed with
what was taken. So a failure drops a whole tuple, its values are known, and it can be tried again.
"""

import collections
import contextlib
import itertools
import os
import threading
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from resilient_train._diagnosis import Phase
from resilient_train._input import pairing
from resilient_train._input.bad_examples import BadExampleHandler, EndOfData, batch_size_of
from resilient_train._input.context import GuardSite, InputContext
from resilient_train._input.counted_queues import CountedQueues
from resilient_train._input.downstream import Downstream
from resilient_train._input.provenance import Origin
from resilient_train._input.queue_reader import direct_read, name_cut_files
from resilient_train._input.reader import record_at
from resilient_train._input.rerun import PythonErrors
from resilient_train._tf import calls, graphs, sessions, tf
from resilient_train._tf.attached import attached_or_new, wrap_method
from resilient_train._tf.dataset_graph import seeds_of
from resilient_train._tf.functions import fits_py_func

#: A queue runner's examples are counted apart from those of the readers and the dataset guards.
_levels = itertools.count(1000, 2)
_PLUMBING = ("Const", "Identity", "NoOp", "QueueEnqueue", "FIFOQueue", "PaddingFIFOQueue", "RandomShuffleQueue")
_WRITES = ("Assign", "Apply", "Scatter", "Accumulator")


class _QueueClosed(BaseException):
    """Gets TensorFlow's error for the end of a session past the handler."""


class _Work:
    """The second half of the op, in the form in which the handler takes a retry."""

    def __init__(self, context: InputContext, op: Any, sources: List[Any], draws: int, ops: List[Any]) -> None:
        """The first ``draws`` of ``sources`` are random numbers, and no part of the example."""
        self._context, self._draws = context, draws
        self.python = PythonErrors(op.graph, [each.node_def for each in ops], ends_on_stop=True)
        self.reads_files = any(each.type == "ReadFile" for each in ops)
        self.thread = threading.local()
        self._op, self._sources = op, sources
        self._paths = [each.inputs[0] for each in ops if each.type == "ReadFile" and not graphs.in_control_flow(each)]

    def enter(self, session: Any) -> None:
        """Is called by each thread, before it does any work."""
        self.thread.session, self.thread.run = session, calls.runner(session, self._op, self._sources)

    def element_of(self, values: Sequence[Any]) -> Sequence[Any]:
        return [value for value in values[self._draws :] if not self._as_key(value)]

    def error_for(self, values: Sequence[Any]) -> Optional[BaseException]:
        error = calls.error_of(self.thread.run, *values)
        if isinstance(error, tf.errors.CancelledError):
            raise _QueueClosed() from error
        return self.python.behind(error)

    def origin_of(self, values: Sequence[Any]) -> Origin:
        """A record's file and offset, or else the files that the work reads."""
        for name, offset in filter(None, map(self._as_key, values)):
            return record_at(self._context, os.fsdecode(name), offset)
        session, paths = self.thread.session, []
        for path in self._paths:
            is_fed = any(path is source for source in self._sources)
            if is_fed or not calls.error_of(calls.runner(session, path.op, self._sources), *values):
                paths.append(session.run(path, {tensor.name: value for tensor, value in zip(self._sources, values)}))
        return Origin(texts=tuple(np.asarray(path, object).item() for path in paths))

    def _as_key(self, value: Any) -> Optional[Tuple[bytes, int]]:
        """The file and the offset in a record reader's key, which may have come through other queues."""
        path, _, offset = value.rpartition(b":") if isinstance(value, bytes) else (b"", b"", b"")
        is_key = offset.isdigit() and os.fsdecode(path) in self._context.budget.files
        return (path, int(offset)) if is_key else None


class GuardedEnqueue:
    """One enqueue op, for all its threads and sessions."""

    def __init__(self, context: InputContext, op: Any, pulls: List[Any], ops: List[Any]) -> None:
        direct = {pull: direct_read(context, pull) for pull in pulls}
        self._context, self._pulls = context, [pull for pull in pulls if not direct[pull]]
        self._draws = _shared_draws(op, ops)
        self._reads = [read for read in direct.values() if read]
        in_order = self._pulls + [pull for pull in pulls if direct[pull]]
        self._work = _Work(
            context, op, self._draws + [t for pull in in_order for t in pull.outputs], len(self._draws), ops
        )
        batched = any(
            pull.type.startswith(("QueueDequeueMany", "QueueDequeueUpTo", "ReaderReadUpTo")) for pull in pulls
        )
        own = [pull for pull in pulls if direct[pull] or graphs.OWN_PULL in pull.name]
        batched |= any(pull.outputs[0].shape.ndims for pull in own)
        self._is_batched = batched

        def follow() -> Downstream:
            return pairing.follow(op.graph, "", op.name)._replace(counted_in=CountedQueues.before(op))

        site = GuardSite(context, follow, in_order=False)
        self._handler = BadExampleHandler(context, site, self._work, next(_levels))

    @classmethod
    def of(cls, context: InputContext, op: Any) -> Optional["GuardedEnqueue"]:
        """None for an op that has no example to fail on, or cannot be cut in two."""
        found = graphs.ops_before([op], graphs.is_pull)
        pulls = [each for each in found if graphs.is_pull(each)]
        ops = [each for each in found if not graphs.is_pull(each)]
        for pull in pulls:
            name_cut_files(context, pull)
        has_work = not all(each.type.startswith(_PLUMBING) for each in ops)
        if not (pulls and (has_work or any(direct_read(context, pull) for pull in pulls))):
            return None
        can_feed = all(fits_py_func(tensor) for pull in pulls for tensor in pull.outputs)
        is_awaited = any(graphs.is_pull(before) for each in ops for before in each.control_inputs)
        if any(word in each.type for each in ops for word in _WRITES if not each.type.startswith("TensorArray")):
            why = "changes variables"
        elif is_awaited or not can_feed or any(map(graphs.in_control_flow, pulls)):
            why = "reads under a condition or in a loop, or reads values that cannot be fed"
        else:
            return cls(context, op, pulls, ops)
        message = "The queue runner of {} {}, so it is not guarded: an error in it stops the run."
        context.ledger.warn_once(message.format(op.name, why))
        return None

    def in_session(self, session: Any) -> Callable[[], None]:
        """What one thread calls again and again."""
        tensors = self._draws + [tensor for pull in self._pulls for tensor in pull.outputs]
        take = session.make_callable(tensors) if tensors else list
        reads: List[Callable[[], List[Any]]] = []

        def enqueue() -> None:
            if getattr(self._work.thread, "session", None) is not session:
                self._work.enter(session)
                reads[:] = [read(session) for read in self._reads]
            values = self._take(take) + [value for read in reads for value in read()]
            try:
                self._context.check()
                serial = self._handler.admit(1, batch_size_of(values) if self._is_batched else None)
                if self._work.error_for(values) is not None:
                    self._deal_with(serial, values)
            except EndOfData:
                raise tf.errors.OutOfRangeError(None, None, "A py_func has ended the data.") from None
            except _QueueClosed as closed:
                raise closed.__cause__ or closed from None

        return enqueue

    def _take(self, take: Callable[[], List[Any]]) -> List[Any]:
        try:
            return take()
        except tf.errors.OpError as error:
            self._context.check()
            if len(self._pulls) > 1 or not self._pulls[0].type.startswith("ReaderRead"):
                raise
            pending = [error]

        def again() -> List[Any]:  # A stock reader stays at its place, so a passing fault of the storage costs nothing.
            if pending:
                raise pending.pop()
            return take()

        return self._context.retrier().call(again, Phase.READ)

    def _deal_with(self, serial: int, values: List[Any]) -> None:
        if self._is_batched:
            verdicts: Any = self._handler.batch_verdicts(serial, batch_size_of(values), None, values, False)
        else:
            verdicts = self._handler.verdicts(serial, [self._work.origin_of(values)], values)
        with contextlib.closing(verdicts):
            next(verdicts, None)  # A retry that passes has enqueued the example.


def _shared_draws(enqueue: Any, ops: List[Any]) -> List[Any]:
    """The random numbers that have a twin with the same seeds. They are drawn first, so that a skip spends both."""
    seeds = collections.Counter(seeds_of(op.node_def) for op in ops)
    twins = [op for op in ops if seeds_of(op.node_def) and seeds[seeds_of(op.node_def)] > 1]
    return [
        op.outputs[0]
        for op in twins
        if enqueue.graph.is_feedable(op.outputs[0])
        and not (graphs.in_control_flow(op) or any(map(graphs.is_pull, graphs.ops_before([op]))))
    ]


def guard_runner(context: InputContext, runner: Any) -> None:
    """Changes this one runner, so the guard lasts as long as its graph does."""
    guards: Dict[Any, Optional[GuardedEnqueue]] = {}

    def create_threads(
        sess: Any, coord: Any = None, daemon: bool = False, start: bool = False
    ) -> List[threading.Thread]:
        for op in runner.enqueue_ops:
            if op not in guards and isinstance(op, tf.Operation):
                guards[op] = GuardedEnqueue.of(context, op)
        # The runner tells sessions apart by their identity.
        views = attached_or_new(sess, _SessionViews)
        view = views.setdefault(id(runner), _SessionView(context, runner, sess, guards))
        with view.starting:
            threads = type(runner).create_threads(runner, view, coord, daemon, start)
            if threads:  # There are none if the runner is already at work.
                view.has_coordinator = bool(coord)
        return threads

    wrap_method(runner, "create_threads", create_threads)


class _SessionViews(Dict[int, "_SessionView"]):
    """By the identity of their runner."""


class _SessionView:
    """A session whose ``make_callable`` gives the guarded form of an enqueue op."""

    def __init__(
        self, context: InputContext, runner: Any, session: Any, guards: Dict[Any, Optional[GuardedEnqueue]]
    ) -> None:
        self._context, self._runner, self._session, self._guards = context, runner, session, guards
        #: Is held until ``has_coordinator`` is true to the threads that have been started.
        self.starting = threading.Lock()
        self.has_coordinator = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def make_callable(self, op: Any) -> Callable[[], None]:
        guard = self._guards.get(op)
        enqueue = guard.in_session(self._session) if guard else self._session.make_callable(op)

        def run() -> None:
            try:
                enqueue()
            except self._runner.queue_closed_exception_types:
                raise
            except tf.errors.CancelledError:
                if not sessions.is_closed(self._session):
                    self._context.check()  # Another thread's failure may be why the queue was closed.
                raise
            except Exception as error:
                self._fail(error)

        return run

    def _fail(self, error: Exception) -> None:
        """Without a coordinator this closes the queue, whose consumer would wait for ever.

        A coordinator closes it after it has the error. Any sooner, and it could be told first of the closed queue, or
        of a clean end, and drop the error.
        """
        is_session_lost = isinstance(error, (tf.errors.AbortedError, tf.errors.UnavailableError))
        if is_session_lost or sessions.is_closed(self._session):
            raise error
        try:
            self._context.stop(error)
        finally:
            with self.starting:
                closes_queue = not self.has_coordinator
            if closes_queue:
                with contextlib.suppress(Exception):
                    self._session.run(self._runner.cancel_op)
