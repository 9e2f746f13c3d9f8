"""Shows what the input guards do."""

from typing import Any, Optional

from resilient_train._files import PathLike
from resilient_train._ledger import Report
from resilient_train._policy import Policy
from resilient_train._run.summaries import write_summaries
from resilient_train._tf import sessions, tf
from resilient_train.hooks._base import Hook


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
                return stock_run(*args, **kwargs)
            except tf.errors.OpError as error:
                try:
                    self._monitor.raise_for(error)
                except Exception as failure:
                    self.report = self.report or self._monitor.ledger.end_run(failure, "")
                    raise
                raise

        session.run = run
        self.report = None

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._runs += 1
        if self._runs % self._interval == 0:
            write_summaries(self._monitor, self._step(run_context.session) or self._runs)

    def end(self, session: Any) -> None:
        step, ledger = self._step(session), self._monitor.ledger
        write_summaries(self._monitor, step or self._runs)
        if self._is_protected:
            self.report = ledger.report()
            return
        if not self._monitor.has_guards:
            ledger.warn_once("DataBudgetHook found no guard. Wrap the input_fn in guard_input_fn, or use rt.data.")
        reason = "" if self._runs else "no step was run, since the input gave nothing"
        self.report = ledger.end_run(None, reason, start_step=self._start, final_step=step)

    def _step(self, session: Any) -> Optional[int]:
        return None if self._global_step is None else int(session.run(self._global_step))
