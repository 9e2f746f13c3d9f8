"""A ``MonitoredSession``'s inner session, made again in place after a fault. The graph and the hooks stay."""

import contextlib
import sys
from typing import Any, Callable, List, Optional, TypeVar

from resilient_train._tf import sessions, tf
from resilient_train._tf.attached import attached_or_new
from resilient_train._training import session_creation
from resilient_train._training.call import TrainingCall
from resilient_train._training.call_watch import CallWatch
from resilient_train._training.overflows import check_loss
from resilient_train._training.run import Run
from resilient_train._training.session_state import SessionState
from resilient_train._training.unsaved_state import UnsavedState

T = TypeVar("T")


class _FirstHook(tf.train.SessionRunHook):
    """Sees a session, and the result of a step, before any hook can save it."""

    def __init__(self, run: Run, call: Optional[TrainingCall], hooks: List[Any]) -> None:
        self.session: Any = None
        self._run, self._call, self._hooks = run, call, hooks
        self._args = tf.train.SessionRunArgs(list(run.loop.losses)) if run.loop.losses else None

    def after_create_session(self, session: Any, coord: Any) -> None:
        self.session = session
        attached_or_new(session, UnsavedState).hooks = self._hooks
        if self._call:
            self._call.session_ready(session)

    def before_run(self, run_context: Any) -> Any:
        return self._args

    def after_run(self, run_context: Any, run_values: Any) -> None:
        for loss in run_values.results or ():
            check_loss(loss, self.session, self._run.check_weights)


class RecoveringSession(sessions.WrappedSession):
    """Stands in for ``_RecoverableSession``, whose loop has no bound and no delay.

    Args:
        run: Decides what is retried.
        creator: Makes a session.
        call: If the session is that of a training call.
        watch: If it is that of any call.
        on_close: Gets the exception that the session ends with, or None.
    """

    def __init__(
        self,
        run: Run,
        creator: sessions.Creator,
        call: Optional[TrainingCall] = None,
        watch: Optional[CallWatch] = None,
        on_close: Callable[[Optional[BaseException]], Any] = lambda error: None,
    ) -> None:
        self._run, self._creator, self._call, self._watch, self._on_close = run, creator, call, watch, on_close
        self._hook = _FirstHook(run, call, list(creator.hooks))
        self._stop_hook = sessions.StopHook.among(creator.hooks) if call else None
        self._is_at_target = False
        self._sess: Any = None
        self._ambient_error = sys.exc_info()[1]
        creator.add_first(self._hook)
        run.recovery.call(self._open)
        super().__init__(self._sess)

    def should_stop(self) -> bool:
        try:
            return self._sess is None or self._is_at_target or self._sess.should_stop()
        except Exception as error:  # A thread's error. The next step retries it, or closing raises it.
            return not self._run.recovery.will_retry(error)

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        if self._run.loop.ends_by_global_step and self._run.loop.step_fetch is None:  # An Estimator's own loop.
            self._run.loop = self._run.loop._replace(step_fetch=sessions.first_fetch(fetches))
        return self._run.recovery.call(
            lambda: self._attempt(lambda: self._sess.run(fetches, feed_dict, options, run_metadata))
        )

    def run_step_fn(self, step_fn: Any, raw_session: Any, run_with_hooks: Any) -> Any:
        def step() -> Any:
            return self._sess.run_step_fn(step_fn, self._hook.session, self._sess.run)

        return self._run.recovery.call(lambda: self._attempt(step))

    def close(self) -> None:
        error = sys.exc_info()[1]
        if error is self._ambient_error or isinstance(error, (tf.errors.OutOfRangeError, StopIteration)):
            error = None
        try:
            if self._call and self._sess and error is None:
                self._read_step()
            self._run.with_real_error(super().close)
        except BaseException as failure:
            if error is None:
                error = failure
                raise
        finally:
            self._on_close(error)

    def _read_step(self) -> None:
        step = SessionState.of(self._hook.session).global_step(self._hook.session)
        self._run.outcome.step = self._run.outcome.step if step is None else step

    def _open(self) -> None:
        try:
            self._sess = session_creation.create(self._run, self._creator.create)
        except BaseException:
            self._creator.abandon()
            raise
        if self._call:
            self._call.hooks_ready()
        target, step = self._stop_hook.last_step if self._stop_hook else None, self._run.outcome.step
        self._is_at_target = target is not None and step is not None and step >= target

    def _attempt(self, step: Callable[[], T]) -> T:
        recovery = self._run.recovery
        if self._sess is None:
            self._open()
            if self._is_at_target and self._run.loop.ends_by_global_step:
                raise tf.errors.OutOfRangeError(None, None, "The restored checkpoint is at the last step.")
        try:
            with self._run.link.activity(self._run.activity):
                return recovery.step(self._hook.session, lambda: self._checked(step), sessions.results_for_caller)
        except Exception as error:
            if recovery.will_retry(error) and self._run.loop.restores:
                with contextlib.suppress(Exception):
                    super().close()
            raise

    def _checked(self, step: Callable[[], T]) -> T:
        run, session = self._run, self._hook.session
        try:
            self._creator.raise_thread_error()
            result = run.with_real_error(step)
        except tf.errors.OutOfRangeError:
            run.with_real_error(self._creator.raise_thread_error)  # A queue also ends when its thread has died.
            if self._call and run.outcome.steps_done:
                run.check_weights(session)
            if self._call and self._call.ranks:
                self._call.ranks.join()
            raise
        if self._call and self._creator.stop_requested(self._sess):
            run.check_weights(session)
        if self._watch:
            self._watch.after_pass(session)
        return result
