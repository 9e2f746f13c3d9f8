"""``slim.learning.train``, called again on the same graph after a fault."""

import inspect
from typing import Any, Callable, Dict, Optional, Tuple, TypeVar

from resilient_train._tf import tf
from resilient_train._tf.effects import Variables
from resilient_train._tf.graphs import unfinalize
from resilient_train._training import session_creation
from resilient_train._training.call import TrainingCall
from resilient_train._training.overflows import check_loss
from resilient_train._training.session_state import SessionState

T = TypeVar("T")


class _Escape(Exception):
    """Carries an error past Slim, which would take it for the end of the data, or retry it for ever."""


class SlimLoop:
    """Args:
    call: Is attached to the graph.
    train: Slim's own function.
    arguments: Those that the user gave it, by name.
    """

    def __init__(self, call: TrainingCall, train: Callable[..., Any], arguments: Dict[str, Any]) -> None:
        self._call, self._run, self._train, self._arguments = call, call.run, train, dict(arguments)
        self._graph = arguments.get("graph") or tf.get_default_graph()
        self._step_fn = arguments.get("train_step_fn") or inspect.signature(train).parameters["train_step_fn"].default
        self._last_step = None if "train_step_kwargs" in arguments else arguments.get("number_of_steps")
        self._session: Any = None
        self._loss: Any = None

    def train(self) -> Any:
        arguments, run = self._arguments, self._run
        unfinalize(self._graph)
        with self._graph.as_default():
            if arguments.get("global_step") is None:
                arguments["global_step"] = tf.train.get_or_create_global_step()
            if run.selector:  # A new saver for each attempt would give the graph two.
                saver = arguments["saver"] = arguments.get("saver") or tf.train.Saver()
                run.selector.keep = saver.saver_def.max_to_keep if saver.saver_def else None
                path = run.selector.save_path
                run.loop = run.loop._replace(save=lambda session, step: saver.save(session, path, global_step=step))
                run.saves.recovery.use(lambda: saver)
        Variables.of(self._graph).use_global_step(arguments["global_step"])
        arguments["train_step_fn"] = self._step
        if self._call.plan(None, self._last_step).done and run.selector and run.selector.resume:
            return None
        return run.recovery.call(self._attempt)

    def create_session(self, make: Callable[[], T]) -> T:
        """Is called in place of the session manager's method."""
        try:
            if self._session is not None:  # Slim's own loop is at work, for an error from one of its threads.
                raise tf.errors.AbortedError(None, None, "One of Slim's threads was aborted.")
            session = self._session = session_creation.create(self._run, make)
            self._call.session_ready(session)
            return session
        except Exception as error:
            raise _Escape() from error

    def _attempt(self) -> Any:
        error: Optional[BaseException] = None
        self._session = self._run.saves.failure = None
        unfinalize(self._graph)
        try:
            self._run.with_real_error(lambda: self._train(**self._arguments))
        except _Escape as escape:
            assert escape.__cause__
            error = escape.__cause__
        except UnboundLocalError as unbound:
            if "total_loss" not in str(unbound) or not self._run.outcome.input_ended:
                raise
        # An early Slim fails like that when its input ends before a step. And each drops an error of its last save.
        error = error or self._run.saves.failure
        if error:
            raise error
        return self._loss

    def _step(self, session: Any, train_op: Any, global_step: Any, kwargs: Any) -> Tuple[Any, bool]:
        run, raw = self._run, self._session
        state = SessionState.of(raw)
        is_own = not run.selector or run.selector.resume  # From another run's checkpoint, stock takes one step.
        if self._last_step and state.step >= self._last_step and is_own and not state.steps:
            return self._loss, True

        def step() -> Tuple[Any, bool]:
            try:
                loss, should_stop = run.with_real_error(lambda: self._step_fn(session, train_op, global_step, kwargs))
            except tf.errors.OutOfRangeError:
                if run.outcome.steps_done:
                    run.check_weights(raw)
                raise
            if getattr(loss, "shape", None) == () or isinstance(loss, float):
                check_loss(loss, raw, run.check_weights)
            if should_stop:
                run.outcome.step = state.global_step(raw)
                run.check_weights(raw)
            self._call.watch.after_pass(raw)
            return loss, should_stop

        try:
            with run.link.activity("training"):
                result: Tuple[Optional[Any], bool] = run.recovery.step(raw, step, lambda results: (self._loss, False))
        except tf.errors.AbortedError as error:
            raise _Escape() from error
        self._loss = result[0]
        return result
