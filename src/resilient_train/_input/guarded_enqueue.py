"""Runs a queue runner's op so that a bad example costs that example, and not the thread.

The op runs in two halves: first all that takes from a reader, a queue or an iterator, then the user's work, fed with
what was taken. So a failure drops a whole tuple, its values are known, and it can be tried again.
"""

import contextlib
import functools
import itertools
import os
import threading
from typing import Any, Callable, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from resilient_train._diagnosis import Phase
from resilient_train._input import pairing
from resilient_train._input.bad_examples import BadExampleHandler, EndOfData, batch_size_of
from resilient_train._input.context import GraphInputs
from resilient_train._input.crashes import CrashWatch
from resilient_train._input.dataset_ops import SHARED_SEED, Position
from resilient_train._input.downstream import Downstream
from resilient_train._input.halves import Halves
from resilient_train._input.provenance import Origin
from resilient_train._input.queue_reader import direct_read, name_cut_files
from resilient_train._input.reader import record_at
from resilient_train._input.rerun import PythonErrors
from resilient_train._retry import failing_first
from resilient_train._tf import calls, graphs, tf
from resilient_train._tf.attached import attached
from resilient_train._tf.feed_points import to_feed
from resilient_train._tf.function_defs import OWN
from resilient_train._tf.tagged_queues import takes_many

#: A queue runner's examples are counted apart from those of the readers and the dataset guards.
_levels = itertools.count(1000, 2)
_MAX_THREADS = 64


class _QueueClosed(BaseException):
    """Gets TensorFlow's error for the end of a session past the handler."""


class Tagging(NamedTuple):
    """Is attached to an enqueue op whose examples have an identity."""

    #: A ``QueueSource``, and the tensor that takes its tags.
    source: Any
    tags: Any
    #: Of the op whose place it has taken.
    halves: Halves


class _Work:
    """The second half of the op, in the form in which the handler takes a retry."""

    def __init__(
        self, context: GraphInputs, op: Any, sources: List[Any], length: int, ops: List[Any], crashes: CrashWatch
    ) -> None:
        """The first ``length`` of ``sources`` are the example. Its tags and random numbers may follow."""
        self._context, self._length = context, length
        self.python = PythonErrors(op.graph, [each.node_def for each in ops], op.node_def.input, ends_on_stop=True)
        self.reads_files = any(each.type == "ReadFile" for each in ops)
        self.thread = threading.local()
        self.crashes = crashes
        self._op, self._sources = op, sources
        self._paths = [each.inputs[0] for each in ops if each.type == "ReadFile" and not graphs.in_control_flow(each)]

    def enter(self, session: Any) -> None:
        """Is called by each thread, before it does any work."""
        self.thread.session, self.thread.run = session, calls.runner(session, self._op, self._sources)

    @contextlib.contextmanager
    def without_enqueue(self) -> Iterator[None]:
        """For this thread."""
        run, goals = self.thread.run, [tensor for tensor in list(self._op.inputs)[1:] if tensor not in self._sources]
        runs = [calls.runner(self.thread.session, tensor.op, self._sources) for tensor in goals]
        self.thread.run = lambda *values: [each(*values) for each in runs]
        try:
            yield
        finally:
            self.thread.run = run

    def element_of(self, values: Sequence[Any]) -> Sequence[Any]:
        return [value for value in values[: self._length] if not self._as_key(value)]

    def error_for(self, values: Sequence[Any]) -> Optional[BaseException]:
        if self.crashes.is_needed:
            self._try_suspects(values)
            if not self.crashes.admit(values[: self._length]):
                return self.crashes.error_for(values[: self._length])
        error = calls.error_of(self.thread.run, *values)
        if isinstance(error, tf.errors.CancelledError):
            raise _QueueClosed() from error
        return self.python.behind(error)

    def _try_suspects(self, values: Sequence[Any]) -> None:
        def run_alone(element: List[Any]) -> None:
            with self.without_enqueue():
                calls.error_of(self.thread.run, *element, *values[self._length :])

        self.crashes.try_suspects(run_alone)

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
        is_key = offset.isdigit() and os.fsdecode(path) in self._context.skips.budget.files
        return (path, int(offset)) if is_key else None


class GuardedEnqueue:
    """One enqueue op, for all its threads and sessions."""

    def __init__(self, context: GraphInputs, op: Any, halves: Halves) -> None:
        tagging, input_ops = attached(op, Tagging), halves.input_ops
        self._context, self._op, self._source = context, op, tagging and tagging.source
        self._draws = halves.run_first()
        self._direct = {input_op: read for input_op in input_ops for read in [direct_read(context, input_op)] if read}
        self._input_ops = [input_op for input_op in input_ops if input_op not in self._direct]
        taken = [tensor for input_op in self._input_ops + list(self._direct) for tensor in input_op.outputs]
        self._length = len(taken)
        own = [input_op for input_op in input_ops if input_op in self._direct or graphs.OWN_READ in input_op.name]
        self._is_batched = any(map(takes_many, input_ops)) or any(input_op.outputs[0].shape.ndims for input_op in own)

        crashes = CrashWatch(context, op.name.partition(OWN)[0], _MAX_THREADS * (not self._is_batched))
        sources = [to_feed(op, each) for each in taken + ([tagging.tags] if tagging else []) + self._draws]
        self._work = _Work(context, op, sources, len(taken), halves.ops, crashes)
        self._takes_any_length = not any(tensor.shape[:1].is_fully_defined() for tensor in taken)
        self._rows_can_wait = all(tensor.shape[1:].is_fully_defined() for tensor in taken if tensor.shape.ndims != 0)

        def follow() -> Downstream:
            below = pairing.follow(op.graph, "", op.name)
            below = below._replace(is_never_batched=not (below.batch_size or self._is_batched or takes_many(op)))
            drifts = any(twin.outputs[0] not in self._draws for twin in halves.twins())
            return below._replace(moved=((Position.PARTNER, SHARED_SEED), *below.moved)) if drifts else below

        site = context.new_site(follow, in_order=False)
        self._handler = BadExampleHandler(context, site, self._work, next(_levels))

    @classmethod
    def of(cls, context: GraphInputs, op: Any) -> Optional["GuardedEnqueue"]:
        """None for an op that has no example to fail on, or cannot be cut in two."""
        tagging = attached(op, Tagging)
        halves = tagging.halves if tagging else Halves.of(op)
        for input_op in halves.input_ops:
            name_cut_files(context, input_op)
        is_read_here = any(
            direct_read(context, input_op) or (tagging and not input_op.type.startswith("QueueDequeue"))
            for input_op in halves.input_ops
        )
        if not (halves.input_ops and (halves.has_work or is_read_here)):
            return None
        why = halves.why_not_cut()
        if not why:
            return cls(context, op, halves)
        message = "The queue runner of {} {}, so it is not guarded: an error in it stops the run."
        context.ledger.warn_once(message.format(op.name, why))
        return None

    def in_session(self, session: Any) -> Callable[[], None]:
        """What one thread calls again and again."""
        takes: List[Callable[[], List[Any]]] = []

        def enqueue() -> None:
            if getattr(self._work.thread, "session", None) is not session:
                self._work.enter(session)
                takes[:] = self._takes(session)
                self._work.thread.waiting = []
            values = self._after_waiting(takes)
            try:
                self._context.errors.check()
                serial = self._handler.admit(1, batch_size_of(values[: self._length]) if self._is_batched else None)
                if self._work.error_for(values) is not None:
                    self._deal_with(serial, values)
            except EndOfData:
                raise tf.errors.OutOfRangeError(None, None, "A py_func has ended the data.") from None
            except _QueueClosed as closed:
                raise closed.__cause__ or closed from None

        return enqueue

    def _takes(self, session: Any) -> List[Callable[[], List[Any]]]:
        """In the order of their values. The last runs first."""
        draw = [session.make_callable(self._draws)] if self._draws else []
        if self._source:
            return [functools.partial(self._take, self._source.in_session(session)), *draw]
        tensors = [tensor for input_op in self._input_ops for tensor in input_op.outputs]
        takes: List[Any] = [functools.partial(self._take, session.make_callable(tensors))] if tensors else []
        reads = [direct.in_session(session) for direct in self._direct.values()]
        return takes + [functools.partial(lambda read: read()[:2], read) for read in reads] + draw

    def _after_waiting(self, takes: List[Callable[[], List[Any]]]) -> List[Any]:
        """The valid rows of a batch that has failed come first in the next."""
        thread = self._work.thread
        waiting, thread.waiting = thread.waiting, []
        try:
            values = [value for taken in reversed([take() for take in reversed(takes)]) for value in taken]
        except tf.errors.OutOfRangeError:
            if waiting and self._takes_any_length:
                return waiting
            raise
        if not waiting:
            return values
        count, size = self._length + bool(self._source), len(values[0])
        rows = [np.concatenate(pair) for pair in zip(waiting, values[:count])]
        thread.waiting = [each[size:] for each in rows] + values[count:]
        return [each[:size] for each in rows] + values[count:]

    def _take(self, take: Callable[[], List[Any]]) -> List[Any]:
        try:
            return take()
        except tf.errors.OpError as error:
            self._context.errors.check()
            if len(self._input_ops) != 1 or not self._input_ops[0].type.startswith("ReaderRead"):
                raise
            again = failing_first(error, take)  # A stock reader stays at its place, so a passing fault costs nothing.
        return self._context.retrier().call(again, Phase.READ)

    def _deal_with(self, serial: int, values: List[Any]) -> None:
        if self._is_batched:
            return self._deal_with_batch(serial, values)
        origins = self._origins(values[self._length]) if self._source and not self._source.form.is_batched else []
        is_telling = any(origin.path or origin.texts for origin in origins)
        verdicts = self._handler.verdicts(serial, origins if is_telling else [self._work.origin_of(values)], values)
        with contextlib.closing(verdicts):
            is_skipped = next(verdicts, True)  # A retry that passes has enqueued the example.
        if is_skipped and self._source:
            self._source.pipeline.drop(self._source.form, values[self._length])

    def _deal_with_batch(self, serial: int, values: List[Any]) -> None:
        """Its valid rows are enqueued at once if the queue takes any number of them, and otherwise with the next."""
        count, size = self._length + bool(self._source), batch_size_of(values[: self._length])
        is_plain = self._op.type.startswith("QueueEnqueue") and all(np.shape(v)[:1] == (size,) for v in values[:count])

        def origins_of(row: int) -> List[Origin]:
            return self._origins(values[self._length][row]) if self._source else []

        def error_with(rows: List[int]) -> Optional[BaseException]:
            with self._work.without_enqueue():
                return self._work.error_for([value[rows] for value in values[:count]] + values[count:])

        is_at_once = takes_many(self._op) and self._takes_any_length
        keeps = is_at_once or self._rows_can_wait
        verdicts = self._handler.batch_verdicts(
            serial, size, origins_of if is_plain else None, values, keeps, error_with
        )
        try:
            next(verdicts)
            verdicts.close()
        except StopIteration as end:
            valid = [value[end.value] for value in values[:count]] + values[count:] if end.value else []
            thread = self._work.thread
            if self._source:
                self._source.pipeline.drop(self._source.form, np.delete(values[self._length], end.value, 0))
            if valid and not is_at_once:
                rows = [np.concatenate(pair) for pair in zip(valid[:count], thread.waiting)] or valid[:count]
                thread.waiting = rows + values[count:]
            elif valid and self._work.error_for(valid) is not None:
                self._deal_with_batch(serial, valid)

    def _origins(self, tags: Any) -> List[Origin]:
        return self._source.pipeline.table.origins(self._source.form, tags) if self._source else []
