"""A training call in one of several ranks that a launcher has started.

Every Horovod step is a collective, so the ranks begin and end a call together. The diagnosis sees to it that none
retries or rolls back alone.
"""

import contextlib
import os
from typing import Any, Callable, List, Optional, TypeVar

from resilient_train import _roles
from resilient_train._files import is_url
from resilient_train._ledger import Ledger, Report
from resilient_train._policy import Policy
from resilient_train._roles import Role
from resilient_train._supervisor.link import Plan
from resilient_train._tf import sessions, tf
from resilient_train._tf.horovod import Collectives, has_collectives
from resilient_train._training.task_position import TaskPosition
from resilient_train._training.training_run import TrainingRun
from resilient_train._user_files import file_system

T = TypeVar("T")

#: The ranks have just broadcast their variables, so one that is protected is only an instant behind.
AGREEMENT_SECS = 60.0


def new_training_run(policy: Policy, model_dir: str, role: Role, saves: bool, is_alone: bool) -> TrainingRun:
    """The arguments are those of ``TrainingRun``, as the training code sees them. That knows nothing of ranks."""
    rank = _roles.rank() if is_alone else None
    if rank is not None and _roles.in_lockstep():
        return RankRun(policy, model_dir, rank, saves)
    if rank:
        return TrainingRun(policy, model_dir, Role.of_rank(rank), saves=False, is_alone=False)
    return TrainingRun(policy, model_dir, role, saves, is_alone)


def trains_in_lockstep(graph: Any) -> bool:
    """Only rank 0 has a checkpoint directory to show that its session trains, and all ranks must be treated alike."""
    return _roles.in_lockstep() and has_collectives(graph) and tf.train.get_global_step(graph) is not None


class RankRun(TrainingRun):
    """Rank 0 looks after the checkpoints, and tells the others its model directory and where the call ends."""

    def __init__(self, policy: Policy, model_dir: str, rank: int, saves: bool) -> None:
        super().__init__(policy, model_dir, Role.of_rank(rank), saves and not rank, is_alone=False)
        self.rank = rank
        self.link.in_lockstep()
        if rank:  # Its own directory is mostly a temporary one.
            self.ledger = Ledger(policy, role=str(Role.of_rank(rank)))
        self.position = TaskPosition(self.ledger, policy.max_catch_up_secs, in_lockstep=True)
        self._plan = Plan(None)
        self._collectives: Optional[Collectives] = None
        self._has_met = self._will_join = False

    def plan(self, steps: Optional[int], max_steps: Optional[int]) -> Plan:
        """Rank 0 must not leave out a call that the others make, so its plan takes effect in the session."""
        self._plan = super().plan(steps, max_steps)
        return Plan(None)

    def use_saver_hooks(self, hooks: List[Any]) -> None:
        """Also adds a hook to the session's. It comes last, since another broadcasts the variables."""
        super().use_saver_hooks(hooks)
        hooks.append(_LastHook(self, sessions.StopHook.among(hooks)))

    def session_ready(self, session: Any) -> None:
        """The other ranks have their step only after the broadcast."""
        if not self.rank:
            super().session_ready(session)

    def meet(self, session: Any) -> Plan:
        """Learns rank 0's plan, and puts the ledger beside rank 0's."""
        self._has_met = True
        if self.rank:
            super().session_ready(session)
        collectives = Collectives(session) if has_collectives(session.graph) else None
        directory = self.model_dir if is_url(self.model_dir) else os.path.abspath(self.model_dir)
        if collectives:
            told = collectives.broadcast([directory, self._plan.target, self._plan.done], AGREEMENT_SECS)
            if told:
                self._collectives, directory, self._plan = collectives, told[0], Plan(told[1], told[2])
                self.target = self.target if self._plan.target is None else self._plan.target
            else:
                self.ledger.warn_once(
                    "Not every rank trains under protection, so the ranks cannot end their input together, nor agree "
                    "on the last step after a relaunch. Protect the training call in all ranks."
                )
        self.ledger.store_in(directory, file_system(directory))
        self.position = self.position if self.model_dir or self._collectives else None
        super()._start_input(self.step or 0)
        return self._plan

    def _start_input(self, step: int) -> None:
        """That waits until the ranks know their directory."""

    def will_join(self) -> None:
        self._will_join = self._collectives is not None

    def join(self) -> None:
        """A rank with fewer examples, as after a skip, ends first. The others then go on without its gradients."""
        if self._will_join and self._collectives:
            self._will_join = False
            with self.link.activity("waiting"), contextlib.suppress(tf.errors.OpError):  # The others have left.
                self._collectives.join(self.steps_done)

    def run_step(self, session: Any, fetches: Any, action: Callable[[], T]) -> T:
        if not self._has_met:  # Slim has no hooks.
            self.meet(session)
        try:
            return super().run_step(session, fetches, action)
        except tf.errors.OutOfRangeError:
            self.join()
            raise

    def end(self, error: Optional[BaseException]) -> Report:
        self.ledger.store_in(self.model_dir, file_system(self.model_dir))
        return super().end(error)


class _LastHook(tf.train.SessionRunHook):
    def __init__(self, run: RankRun, stop: Optional[sessions.StopHook]) -> None:
        self._run, self._stop = run, stop

    def after_create_session(self, session: Any, coord: Any) -> None:
        plan = self._run.meet(session)
        if self._stop and plan.target is not None:
            self._stop.last_step = plan.target
        if plan.done:
            coord.request_stop()
        else:
            self._run.will_join()

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if run_context.stop_requested:
            self._run.join()
