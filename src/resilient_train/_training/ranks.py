"""What a training call does as one of several ranks that a launcher has started.

Every Horovod step is a collective, so the ranks begin and end a call together. The diagnosis sees to it that none
retries or rolls back alone.
"""

import contextlib
import os
from typing import Any, Callable, Optional

from resilient_train import _roles
from resilient_train._files import is_url
from resilient_train._supervisor.link import Plan
from resilient_train._tf import sessions, tf
from resilient_train._tf.horovod import Collectives, has_collectives
from resilient_train._training.position_files import Positions
from resilient_train._training.run import Run
from resilient_train._user_files import file_system

#: The ranks have just broadcast their variables, so one that is protected is only an instant behind.
AGREEMENT_SECS = 60.0


def trains_in_lockstep(graph: Any) -> bool:
    """Only rank 0 has a checkpoint directory to show that its session trains, and all ranks must be treated alike."""
    return _roles.in_lockstep() and has_collectives(graph) and tf.train.get_global_step(graph) is not None


class Ranks:
    """Rank 0 looks after the checkpoints, and tells the others its model directory and where the call ends.

    ``positions`` are used once that directory is known.
    """

    def __init__(self, run: Run, rank: int, model_dir: str, positions: Positions) -> None:
        self._run, self.rank, self._model_dir, self._positions = run, rank, model_dir, positions
        self.plan = Plan(None)
        self._collectives: Optional[Collectives] = None
        self._has_met = self._will_join = False
        run.link.in_lockstep()

    def hook(self, stop: Optional[sessions.StopHook], begin: Callable[[Any], None]) -> Any:
        """It comes last, since another broadcasts the variables."""
        ranks = self

        class LastHook(tf.train.SessionRunHook):
            def after_create_session(self, session: Any, coord: Any) -> None:
                ranks.meet(session, begin)
                if stop and ranks.plan.target is not None:
                    stop.last_step = ranks.plan.target
                ranks._will_join = ranks._collectives is not None and not ranks.plan.done
                if ranks.plan.done:
                    coord.request_stop()

            def after_run(self, run_context: Any, run_values: Any) -> None:
                if run_context.stop_requested:
                    ranks.join()

        return LastHook()

    def meet(self, session: Any, begin: Callable[[Any], None]) -> None:
        """Learns rank 0's plan, and puts the ledger beside rank 0's. A later rank has its step only now."""
        if self._has_met:
            return
        run, self._has_met = self._run, True
        if self.rank:
            begin(session)
        collectives = Collectives(session) if has_collectives(session.graph) else None
        directory = self._model_dir if is_url(self._model_dir) else os.path.abspath(self._model_dir)
        with sessions.unobserved():
            told = collectives and collectives.broadcast([directory, self.plan.target, self.plan.done], AGREEMENT_SECS)
        if told:
            self._collectives, directory, self.plan = collectives, told[0], Plan(told[1], told[2])
            run.outcome.target = run.outcome.target if self.plan.target is None else self.plan.target
        elif collectives:
            run.ledger.warn_once(
                "Not every rank trains under protection, so the ranks cannot end their input together, nor agree on "
                "the last step after a relaunch. Protect the training call in all ranks."
            )
        run.ledger.store_in(directory, file_system(directory))
        run.positions = self._positions if self._model_dir or self._collectives else run.positions

    def join(self) -> None:
        """A rank with fewer examples, as after a skip, ends first. The others then go on without its gradients."""
        if self._will_join and self._collectives:
            self._will_join = False
            with self._run.link.activity("waiting"), sessions.unobserved():
                with contextlib.suppress(tf.errors.OpError):  # The others have left.
                    self._collectives.join(self._run.outcome.steps_done)
