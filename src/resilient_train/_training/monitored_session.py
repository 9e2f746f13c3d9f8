"""A ``MonitoredSession``'s inner session, made again in place after a fault. The graph and the hooks stay."""

import contextlib
import sys
from typing import Any, Callable, List, Optional, TypeVar

from resilient_train._checkpoints.selector import check_weights
from resilient_train._checkpoints.weights import is_finite
from resilient_train._errors import NonFiniteError
from resilient_train._tf import graphs, sessions, tf
from resilient_train._tf.effects import scales_loss
from resilient_train._training import session_creation
from resilient_train._training.run import Run
from resilient_train._training.training_run import TrainingRun

T = TypeVar("T")


def check_loss(losses: List[Any], session: Any) -> None:
    """Under loss scaling an overflow is normal, as long as it does not reach the weights."""
    for loss in losses:
        if not is_finite(loss) and scales_loss(session.graph):
            check_weights(session)
        elif not is_finite(loss):
            raise NonFiniteError("The loss is {}.".format(loss))


class _FirstHook(tf.train.SessionRunHook):
    """Sees a session, and the result of a step, before any hook can save it."""

    def __init__(self, run: Run, hooks: List[Any]) -> None:
        self.session: Any = None
        self._run = run
        self.losses = sessions.watched_losses(hooks)
        step = sessions.step_before_run(tf.get_default_graph()) if isinstance(run, TrainingRun) else None
        self._has_step = step is not None
        fetches = self.losses + [step] * self._has_step
        self._args = tf.train.SessionRunArgs(fetches) if fetches else None

    def after_create_session(self, session: Any, coord: Any) -> None:
        self.session = session
        self._run.session_ready(session)

    def before_run(self, run_context: Any) -> Any:
        return self._args

    def after_run(self, run_context: Any, run_values: Any) -> None:
        results = run_values.results or []
        if self._has_step:
            self._run.step = int(results[-1]) + 1
        check_loss(results[: len(self.losses)], self.session)


class RecoveringSession(sessions.WrappedSession):
    """Stands in for ``_RecoverableSession``, whose loop has no bound and no delay.

    Args:
        run: Decides what is retried.
        creator: Makes a session.
        on_close: Gets the exception that the session ends with, or None.
    """

    def __init__(self, run: Run, creator: sessions.Creator, on_close: Callable[[Optional[BaseException]], Any]) -> None:
        self._run, self._creator, self._on_close = run, creator, on_close
        self._training = run if isinstance(run, TrainingRun) else None
        self._hook = _FirstHook(run, creator.hooks)
        self._stop_hook = sessions.StopHook.among(creator.hooks)
        self._is_at_target = False
        self._sess: Any = None
        self._ambient_error = sys.exc_info()[1]
        self._next_look = 0
        creator.add_first(self._hook)
        run.recover(self._open)
        super().__init__(self._sess)

    def should_stop(self) -> bool:
        try:
            return self._sess is None or self._is_at_target or self._sess.should_stop()
        except Exception as error:  # A thread's error. The next step retries it, or closing raises it.
            return not self._run.will_retry(error)

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        return self._run.recover(
            lambda: self._attempt(fetches, lambda: self._sess.run(fetches, feed_dict, options, run_metadata))
        )

    def run_step_fn(self, step_fn: Any, raw_session: Any, run_with_hooks: Any) -> Any:
        def step() -> Any:
            return self._sess.run_step_fn(step_fn, self._hook.session, self._sess.run)

        return self._run.recover(lambda: self._attempt([], step))

    def close(self) -> None:
        error = sys.exc_info()[1]
        if error is self._ambient_error or isinstance(error, (tf.errors.OutOfRangeError, StopIteration)):
            error = None
        try:
            if self._training and self._sess and error is None:
                self._training.read_step(self._hook.session)
            self._run.with_real_error(super().close)
        except BaseException as failure:
            if error is None:
                error = failure
                raise
        finally:
            self._on_close(error)

    def _open(self) -> None:
        try:
            self._sess = session_creation.create(self._run, self._creator.create)
        except BaseException:
            self._creator.abandon()
            raise
        target = self._stop_hook.last_step if self._stop_hook else None
        self._is_at_target = None not in (target, self._run.step) and self._run.step >= target  # type: ignore[operator]

    def _attempt(self, fetches: Any, step: Callable[[], T]) -> T:
        if self._sess is None:
            self._open()
            if self._is_at_target:
                raise tf.errors.OutOfRangeError(None, None, "The restored checkpoint is at the last step.")
        try:
            with self._run.link.activity(self._run.activity):
                return self._run.run_step(self._hook.session, fetches, lambda: self._checked(step))
        except Exception as error:
            if self._run.will_retry(error):
                with contextlib.suppress(Exception):
                    super().close()
            raise

    def _checked(self, step: Callable[[], T]) -> T:
        try:
            self._creator.raise_thread_error()
            result = step()
        except tf.errors.OutOfRangeError:
            self._creator.raise_thread_error()  # A queue also ends when the thread that fills it has died.
            raise
        if self._training and (self._creator.stop_requested(self._sess) or self._looks_odd(result)):
            check_weights(self._hook.session)
        return result

    def _looks_odd(self, result: Any) -> bool:
        """Without a known loss, any fetched number that is not finite is a reason to look at the weights."""
        if self._hook.losses or self._run.steps_done < self._next_look:
            return False
        if all(is_finite(value) for value in graphs.flat_fetches(result) if getattr(value, "shape", None) == ()):
            return False
        self._next_look = self._run.steps_done + 100 * (self._run.retrier.failures == 0)
        return True
