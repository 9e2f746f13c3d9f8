"""Has a queue runner's threads go through the guards. The threads themselves stay TensorFlow's."""

import contextlib
import threading
from typing import Any, Callable, Dict, List, Optional

from resilient_train._tf import tf
from resilient_train._tf.core import kept_on
from resilient_train.data._enqueue import GuardedEnqueue
from resilient_train.data._monitor import Monitor


def guard_runner(monitor: Monitor, runner: Any) -> None:
    """Changes this one runner, so the guard lasts as long as its graph does."""
    guards: Dict[Any, Optional[GuardedEnqueue]] = {}

    def create_threads(
        sess: Any, coord: Any = None, daemon: bool = False, start: bool = False
    ) -> List[threading.Thread]:
        for op in runner.enqueue_ops:
            if op not in guards and isinstance(op, tf.Operation):
                guards[op] = GuardedEnqueue.of(monitor, op)
        # The runner tells sessions apart by their identity.
        views: Dict[int, _SessionView] = kept_on(sess, "_resilient_train_views", dict)
        view = views.setdefault(id(runner), _SessionView(monitor, runner, sess, guards))
        with view.starting:
            threads = type(runner).create_threads(runner, view, coord, daemon, start)
            if threads:  # There are none if the runner is already at work.
                view.has_coordinator = bool(coord)
        return threads

    runner.create_threads = create_threads


class _SessionView:
    """A session whose ``make_callable`` gives the guarded form of an enqueue op."""

    def __init__(
        self, monitor: Monitor, runner: Any, session: Any, guards: Dict[Any, Optional[GuardedEnqueue]]
    ) -> None:
        self._monitor, self._runner, self._session, self._guards = monitor, runner, session, guards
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
                if not self._session._closed:
                    self._monitor.check()  # Another thread's failure may be why the queue was closed.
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
        if is_session_lost or self._session._closed:
            raise error
        try:
            self._monitor.stop(error)
        finally:
            with self.starting:
                closes_queue = not self.has_coordinator
            if closes_queue:
                with contextlib.suppress(Exception):
                    self._session.run(self._runner.cancel_op)
