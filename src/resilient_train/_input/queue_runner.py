"""Has a queue runner's threads run the guarded form of its ops, and report their errors."""

import contextlib
import threading
from typing import Any, Callable, Dict, List, NamedTuple, Optional

from resilient_train._input.context import GraphInputs
from resilient_train._input.guarded_enqueue import GuardedEnqueue, Tagging
from resilient_train._tf import calls, queues, sessions, tf
from resilient_train._tf.attached import attached, attached_or_new, wrap_method


class TaggedEnqueue(NamedTuple):
    """Is attached to a runner's op: the one that runs in its place. The runner keeps its own, since it is saved."""

    op: Any


def in_place_of(op: Any) -> Any:
    tagged = attached(op, TaggedEnqueue)
    return tagged.op if tagged else op


def _only_numbered(tagging: Tagging, op: Any, session: Any) -> Callable[[], None]:
    """For a runner that takes nothing, and so has no example to fail on."""
    take = tagging.source.in_session(session)
    run = calls.runner(session, op, [*tagging.source.tensors, tagging.tags])

    def enqueue() -> None:
        run(*take())

    return enqueue


def _feed_anew(tagging: Tagging, session: Any) -> None:
    take, tensors = tagging.source.in_session(session), [*tagging.source.tensors, tagging.tags]
    tagging.source.feed.replace(lambda: dict(zip(tensors, take())))


def is_guarded(runner: Any) -> bool:
    return attached(runner, _Guards) is not None


class _Guards(Dict[Any, Optional[GuardedEnqueue]]):
    """Of one runner, by op."""


def guard_runner(context: GraphInputs, runner: Any) -> None:
    """Changes this one runner, so the guard lasts as long as its graph does."""
    guards = attached_or_new(runner, _Guards)

    def create_threads(
        sess: Any, coord: Any = None, daemon: bool = False, start: bool = False
    ) -> List[threading.Thread]:
        context.before_runner(sess)
        for op in map(in_place_of, runner.enqueue_ops):
            tagging = attached(op, Tagging)
            if tagging and queues.is_feeding(runner):
                _feed_anew(tagging, sess)
            elif op not in guards and isinstance(op, tf.Operation):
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

    def __init__(self, context: GraphInputs, runner: Any, session: Any, guards: _Guards) -> None:
        self._context, self._runner, self._session, self._guards = context, runner, session, guards
        #: Is held until ``has_coordinator`` is true to the threads that have been started.
        self.starting = threading.Lock()
        self.has_coordinator = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def run(self, fetch: Any, *args: Any, **kwargs: Any) -> Any:
        """For the ops that close its queue, and for a runner that feeds."""
        with sessions.unobserved():
            return self._session.run(in_place_of(fetch), *args, **kwargs)

    def make_callable(self, op: Any) -> Callable[[], None]:
        op = in_place_of(op)
        guard, tagging = self._guards.get(op), attached(op, Tagging)
        sessions.THREAD.is_unobserved = True  # This is the runner's own thread.
        if guard:
            enqueue = guard.in_session(self._session)
        elif tagging and not tagging.halves.input_ops:
            enqueue = _only_numbered(tagging, op, self._session)
        else:
            enqueue = self._session.make_callable(op)

        def run() -> None:
            try:
                enqueue()
            except self._runner.queue_closed_exception_types:
                raise
            except tf.errors.CancelledError:
                if not sessions.is_closed(self._session):
                    self._context.errors.check()  # Another thread's failure may be why the queue was closed.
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
            self._context.errors.stop(error)
        finally:
            with self.starting:
                closes_queue = not self.has_coordinator
            if closes_queue:
                with contextlib.suppress(Exception):
                    self._session.run(self._runner.cancel_op)
