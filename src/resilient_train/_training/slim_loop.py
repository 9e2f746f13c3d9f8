"""``slim.learning.train``, called again on the same graph after a fault."""

import inspect
from typing import Any, Callable, Dict, Optional, Tuple, TypeVar

from resilient_train._checkpoints.selector import check_weights
from resilient_train._tf import tf
from resilient_train._tf.graphs import unfinalize, unfinalized
from resilient_train._training import session_creation
from resilient_train._training.monitored_session import check_loss
from resilient_train._training.training_run import TrainingRun

T = TypeVar("T")


class _Escape(Exception):
    """Carries an error past Slim, which would take it for the end of the data, or retry it for ever."""


class SlimLoop:
    """Args:
    run: Is attached to the graph.
    train: Slim's own function.
    arguments: Those that the user gave it, by name.
    """

    def __init__(self, run: TrainingRun, train: Callable[..., Any], arguments: Dict[str, Any]) -> None:
        self._run, self._train, self._arguments = run, train, dict(arguments)
        self._graph = arguments.get("graph") or tf.get_default_graph()
        self._step_fn = arguments.get("train_step_fn") or inspect.signature(train).parameters["train_step_fn"].default
        self._last_step = None if "train_step_kwargs" in arguments else arguments.get("number_of_steps")
        self._session: Any = None
        self._loss: Any = None

    def train(self) -> Any:
        arguments, run = self._arguments, self._run
        with self._graph.as_default(), unfinalized(self._graph):
            if arguments.get("global_step") is None:
                arguments["global_step"] = tf.train.get_or_create_global_step()
            if run.selector:  # A new saver for each attempt would give the graph two.
                saver = arguments["saver"] = arguments.get("saver") or tf.train.Saver()
                run.selector.keep = saver.saver_def.max_to_keep if saver.saver_def else None
                path = run.selector.save_path
                run.save_now = lambda session, step: saver.save(session, path, global_step=step)
        run.global_step = arguments["global_step"]
        arguments["train_step_fn"] = self._step
        if run.plan(None, self._last_step).done and run.selector and run.selector.resume:
            return None
        return run.recover(self._attempt)

    def create_session(self, make: Callable[[], T]) -> T:
        """Is called in place of the session manager's method."""
        try:
            if self._session is not None:  # Slim's own loop is at work, for an error from one of its threads.
                raise tf.errors.AbortedError(None, None, "One of Slim's threads was aborted.")
            session = self._session = session_creation.create(self._run, make)
            self._run.session_ready(session)
            return session
        except Exception as error:
            raise _Escape() from error

    def _attempt(self) -> Any:
        error: Optional[BaseException] = None
        self._session = self._run.failed_save = None
        unfinalize(self._graph)
        try:
            self._run.with_real_error(lambda: self._train(**self._arguments))
        except _Escape as escape:
            assert escape.__cause__
            error = escape.__cause__
        except UnboundLocalError as unbound:
            if "total_loss" not in str(unbound) or not self._run.input_ended:
                raise
        # An early Slim fails like that when its input ends before a step. And each drops an error of its last save.
        error = error or self._run.failed_save
        if error:
            raise error
        return self._loss

    def _step(self, session: Any, train_op: Any, global_step: Any, kwargs: Any) -> Tuple[Any, bool]:
        run = self._run
        if self._last_step and (run.step or 0) >= self._last_step and not run.steps_in_session:
            return self._loss, True

        def step() -> Tuple[Any, bool]:
            loss, should_stop = self._step_fn(session, train_op, global_step, kwargs)
            run.step = (run.step or 0) + 1
            check_loss([loss] if getattr(loss, "shape", None) == () or isinstance(loss, float) else [], self._session)
            if should_stop or not run.is_alone:
                run.read_step(self._session)
            if should_stop:
                check_weights(self._session)
            return loss, should_stop

        try:
            with run.link.activity("training"):
                result: Tuple[Optional[Any], bool] = run.run_step(self._session, train_op, step)
        except tf.errors.AbortedError as error:
            raise _Escape() from error
        self._loss = result[0]
        return result
