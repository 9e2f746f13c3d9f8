"""Single guards as ``SessionRunHook``s, for a stock ``estimator.train`` or ``MonitoredTrainingSession``.

A protected run does all that they do, so there they only add what it has not: ``DataBudgetHook``'s summaries.
"""

import os
import weakref
from typing import Any, Callable, List, Optional

from resilient_train._checkpoints import names, prepare
from resilient_train._checkpoints.save_restore import save_with_retries
from resilient_train._checkpoints.selector import check_weights, same_directory
from resilient_train._errors import CheckpointError
from resilient_train._files import PathLike
from resilient_train._input.context import GraphInputs
from resilient_train._ledger import Report
from resilient_train._policy import Policy
from resilient_train._tf import sessions, tf
from resilient_train._tf.attached import wrap_method
from resilient_train._training.overflows import check_loss
from resilient_train._training.signals import Signals
from resilient_train._training.summaries import write_summaries

__all__ = ["CheckpointGuardHook", "DataBudgetHook", "NonFiniteHook", "PreemptionHook"]


class Hook(tf.train.SessionRunHook):
    """Args:
    model_dir: Where the ledger goes. The default is the directory that the session saves in.
    policy: The settings.
    """

    def __init__(self, model_dir: Optional[PathLike] = None, *, policy: Optional[Policy] = None) -> None:
        self._given_dir = None if model_dir is None else os.fsdecode(model_dir)
        self._policy = policy
        self._savers: List[sessions.SaverHook] = []

    def begin(self) -> None:
        self._savers = sessions.SaverHook.among(sessions.hooks_beside())
        self._context = GraphInputs.of_graph(self._policy, self._given_dir)
        if self._savers and not self._context.model_dir:
            GraphInputs.of_graph(model_dir=self._savers[0].directory)

    @property
    def _is_protected(self) -> bool:
        return self._context.managed


class CheckpointGuardHook(Hook):
    """Before the restore, sets bad checkpoints aside and repairs the state file. Then it guards the saves.

    It does nothing on a worker or in an evaluation. The arguments are those of ``DataBudgetHook``.
    """

    def begin(self) -> None:
        super().begin()
        context, directory = self._context, self._given_dir or self._context.model_dir
        if self._is_protected or not sessions.restores_newest():
            return
        if directory is None:
            raise CheckpointError("CheckpointGuardHook sees no saver hook, so it needs the model_dir as its argument.")
        ours = [saver for saver in self._savers if same_directory(saver.directory, directory)]
        basenames = [names.DEFAULT_BASENAME] + [names.split(saver.save_path)[1] for saver in ours]
        prepare(directory, context.ledger, context.policy, basenames)
        for hook in ours:
            hook.around_save(self, self._guard_for(hook.save_path))

    def _guard_for(self, path: str) -> Callable[..., Optional[str]]:
        def guarded(save: Callable[[], Optional[str]], saver: Any, session: Any) -> Optional[str]:
            return save_with_retries(save, saver, path, self._context.retrier(), self._context.ledger)

        return guarded


class DataBudgetHook(Hook):
    """Raises the guards' own exception when they stop the input, writes TensorBoard summaries, and logs the summary.

    The guards come from ``guard_input_fn`` or from ``resilient_train.data``.

    Args:
        model_dir: Where the ledger and the summaries go. The default is the directory that the session saves in.
        policy: For the guards of the graph.
        every_n_steps: The interval of the summaries.
    """

    def __init__(
        self, model_dir: Optional[PathLike] = None, *, policy: Optional[Policy] = None, every_n_steps: int = 100
    ) -> None:
        if not isinstance(every_n_steps, int) or every_n_steps < 1:
            raise ValueError("every_n_steps must be a whole number from 1 up, not {!r}.".format(every_n_steps))
        super().__init__(model_dir, policy=policy)
        self._interval = every_n_steps
        #: What has happened, once the session has ended.
        self.report: Optional[Report] = None

    def begin(self) -> None:
        super().begin()
        self._global_step = sessions.global_step(tf.get_default_graph())
        self._runs = 0
        self._start: Optional[int] = None

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._start = self._step(session) if self._start is None else self._start
        if self._is_protected:
            return
        stock_run = session.run

        def run(*args: Any, **kwargs: Any) -> Any:  # A hook is told nothing of a step that fails.
            try:
                with self._context.real_errors():
                    return stock_run(*args, **kwargs)
            except Exception as error:
                if error is self._context.errors.failure:
                    self.report = self.report or self._context.ledger.end_run(error, "")
                raise

        wrap_method(session, "run", run)
        self.report = None

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._runs += 1
        if self._runs % self._interval == 0:
            write_summaries(self._context, self._step(run_context.session) or self._runs)

    def end(self, session: Any) -> None:
        step, ledger = self._step(session), self._context.ledger
        write_summaries(self._context, step or self._runs)
        if self._is_protected:
            self.report = ledger.report()
            return
        if not self._context.has_guards:
            ledger.warn_once("DataBudgetHook found no guard. Wrap the input_fn in guard_input_fn, or use rt.data.")
        reason = "" if self._runs else "no step was run, since the input gave nothing"
        self.report = ledger.end_run(None, reason, start_step=self._start, final_step=step)

    def _step(self, session: Any) -> Optional[int]:
        return None if self._global_step is None else int(session.run(self._global_step))


class NonFiniteHook(Hook):
    """Raises ``NonFiniteError`` at a loss that is not finite, and before weights that are not finite are saved.

    The loss is the one that an Estimator, or any ``NanTensorHook`` of the session, watches.
    """

    def begin(self) -> None:
        super().begin()
        self._losses = [] if self._is_protected else sessions.watched_losses(sessions.hooks_beside())
        for hook in () if self._is_protected else self._savers:
            hook.around_save(self, _checked)

    def before_run(self, run_context: Any) -> Any:
        return tf.train.SessionRunArgs(self._losses)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        for loss in run_values.results:
            check_loss(loss, run_context.session, check_weights)

    def end(self, session: Any) -> None:
        if not self._is_protected and not self._savers:
            check_weights(session)


def _checked(save: Callable[[], Any], saver: Any, session: Any) -> Any:
    check_weights(session)
    return save()


class PreemptionHook(Hook):
    """At SIGTERM, finishes the step, saves and exits with 143. Ctrl-C saves too, and a second one leaves at once.

    A step that outlasts ``Policy.grace_secs`` is not waited for. Training must run on the main thread.
    """

    def begin(self) -> None:
        super().begin()
        self._global_step = sessions.global_step(tf.get_default_graph())
        self._signals = Signals(self._context.policy.grace_secs, self._context.ledger)

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._is_protected:
            return
        signals, close = self._signals, weakref.WeakMethod(session.close)
        signals.install()
        signals.deferring = True

        def uninstall_and_close() -> None:  # A hook's own end is left out after a failure.
            signals.uninstall()
            (close() or (lambda: None))()

        wrap_method(session, "close", uninstall_and_close)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._answer(run_context.session)

    def end(self, session: Any) -> None:
        self._answer(session)

    def _answer(self, session: Any) -> None:
        if self._signals.is_pending():
            step = None if self._global_step is None else int(session.run(self._global_step))
            savers = self._savers if step is not None else []
            for saver in savers:
                saver.save(session, step or 0)
            self._signals.answer(step, saved=bool(savers))
