"""One protected call, or all the hand-written loops of a block: its ledger, its parts and its outcome."""

import contextlib
import threading
import time
from typing import Any, Callable, ContextManager, Dict, List, Optional, TypeVar

from resilient_train._checkpoints.selector import CheckpointSelector
from resilient_train._errors import NonFiniteError
from resilient_train._input.context import GraphInputs
from resilient_train._input.queue_pipeline import tag_queues
from resilient_train._ledger import Ledger
from resilient_train._policy import Policy, changed_settings
from resilient_train._supervisor import link
from resilient_train._tf import VERSION
from resilient_train._tf.attached import attach, attached, attached_or_new
from resilient_train._tf.run_calls import RunCall
from resilient_train._training.input_position import InputPosition
from resilient_train._training.loop import Loop
from resilient_train._training.observations import Observations
from resilient_train._training.plans import StepPlan
from resilient_train._training.position_files import Positions
from resilient_train._training.preemption import Preemption
from resilient_train._training.python_sources import PythonSources
from resilient_train._training.recovery import Recovery
from resilient_train._training.saves import Saves
from resilient_train._training.script_state import ScriptState
from resilient_train._training.session_state import SessionState
from resilient_train._training.step import StepRunner

T = TypeVar("T")


class Outcome:
    """How far a run has come."""

    def __init__(self) -> None:
        #: Global steps, as far as they are known.
        self.step: Optional[int] = None
        self.start_step: Optional[int] = None
        self.target: Optional[int] = None
        #: In this process.
        self.steps_done = 0
        self.input_ended = False
        #: What the run must end with, whatever the script makes of it.
        self.verdict: Optional[BaseException] = None
        #: When the global step of a cluster is read next.
        self.read_due = 0.0
        #: The time in saves, and in the search for bad examples, that is not in the ledger yet.
        self.spent = {"saving_secs": 0.0, "searching_secs": 0.0}

    def take_spent(self) -> Dict[str, float]:
        spent, self.spent = self.spent, dict.fromkeys(self.spent, 0.0)
        return {name: round(secs, 3) for name, secs in spent.items()}


class Run:
    def __init__(self, policy: Policy, ledger: Ledger, mode: str, loop: Loop, is_block: bool = False) -> None:
        """``is_block`` says that the script's own code runs between the steps, and makes its sessions."""
        self.policy, self.ledger, self.mode, self.loop, self.is_block = policy, ledger, mode, loop, is_block
        self.link = link.current()
        self.outcome = Outcome()
        #: The one that was attached last.
        self.graph: Any = None
        self.context = GraphInputs()
        #: Only in the task that saves in a model directory.
        self.selector: Optional[CheckpointSelector] = None
        self.positions = Positions()
        self.steps, self.recovery = StepRunner(self), Recovery(self)
        self.saves, self.preemption = Saves(self), Preemption(self)
        self.observations = Observations(self)

    @staticmethod
    def of(graph: Any) -> Optional["Run"]:
        return attached(graph, Run)

    @property
    def activity(self) -> str:
        return "training" if self.mode == "train" else "evaluating"

    def attach(self, graph: Any) -> None:
        attach(graph, Run, self)
        self.graph, self.context = graph, attached_or_new(graph, GraphInputs)
        self.context.join_run(self.ledger, self.policy, self.mode)
        self.context.before_runner = self._before_runner

    def detach(self, graph: Any) -> None:
        if self.of(graph) is self:
            self.context.before_runner = lambda session: None
            for pipeline in (each for each in self.context.pipelines if each.info.is_queued):
                pipeline.start_session(is_followed=False)
            attach(graph, Run, None)

    def _before_runner(self, session: Any) -> None:
        tag_queues(attached_or_new(session.graph, GraphInputs), session.graph)
        self.position_of(session).before_runner(session)

    def record_start(self) -> None:
        version = ".".join(map(str, VERSION))
        self.ledger.record("run_started", "", tensorflow=version, policy=changed_settings(self.policy))

    def record_step(self, step: int) -> None:
        """For a session that is about to train."""
        self.outcome.step, self.outcome.input_ended = step, False
        self.outcome.start_step = step if self.outcome.start_step is None else self.outcome.start_step
        verb = "resumes" if step else "starts"
        self.ledger.record("resumed", "Training {} at step {:,}.".format(verb, step), step=step)

    def spend(self, name: str, secs: float) -> None:
        """It goes into the ledger a second at a time, so that a launch that is killed counts too."""
        self.outcome.spent[name] += secs
        if sum(self.outcome.spent.values()) >= 1:
            details: Dict[str, Any] = self.outcome.take_spent()
            self.ledger.record("time_spent", "", **details)

    def closing_facts(self, error: Optional[BaseException]) -> Dict[str, Any]:
        return dict(self.outcome.take_spent(), observed=self.observations.explain(error))

    def may_end_hang(self, session: Any) -> bool:
        """Whether a relaunch is sure to go on exactly."""
        loop = self.loop
        resumes = self.selector is not None and loop.is_alone and (loop.ends_by_global_step or loop.has_last_step)
        return resumes and self.recovery.has_only_stepped and not self.position_of(session).refusal_to_resume()

    def position_of(self, session: Any) -> InputPosition:
        return attached(session, InputPosition) or attached_or_new(
            session, InputPosition, lambda: InputPosition(self, session)
        )

    def with_real_error(self, action: Callable[[], T]) -> T:
        with self.context.real_errors():
            return action()

    def stop_with(self, error: BaseException) -> BaseException:
        if self.is_block:
            error = self.outcome.verdict = self.saves.checkpoints.explained(error)
        return error

    def check_weights(self, session: Any) -> None:
        state = SessionState.of(session)
        try:
            if state.pending_error:
                raise state.pending_error
            state.check_weights(session, only_updated=self.is_block)
        except NonFiniteError as error:
            raise self.stop_with(error) from None

    # These are called by the step runner.

    def before_step(self, call: RunCall, plan: StepPlan, state: SessionState) -> None:
        if not state.has_begun:
            with self.link.activity("starting"):
                self.loop.before_first_step(call.session)
            state.has_begun = True
        if self.mode == "train":
            if plan.step.called_once:
                PythonSources.of(call.session.graph).watch(plan.step)
            script = attached_or_new(call.session, ScriptState)
            if script.note_step(call, has_frames=not self.loop.ends_by_global_step):
                self.position_of(call.session).after_script_state(call.session, script)

    def after_step(self, call: RunCall, plan: StepPlan, state: SessionState) -> None:
        outcome = self.outcome
        outcome.steps_done += 1
        if self.mode != "train":
            return
        if not self.loop.is_alone and time.monotonic() >= outcome.read_due:  # Other tasks move it too.
            state.step, outcome.read_due = state.global_step(call.session) or state.step, time.monotonic() + 1
        outcome.step = state.step
        self.link.stepped(state.step)
        self.recovery.note_run(call, plan)
        self.position_of(call.session).after_step(call.session, plan)

    def outside_step(self, plan: StepPlan) -> ContextManager[Any]:
        stack = contextlib.ExitStack()
        if self.is_block and threading.current_thread() is threading.main_thread():
            stack.enter_context(self.preemption.deferred())
            stack.enter_context(self.link.activity("starting" if plan.effects.assigned else "evaluating"))
        return stack

    def after_other_run(self, call: RunCall, plan: StepPlan, state: SessionState) -> None:
        self.recovery.note_run(call, plan)
        self.loop.after_other_run(call.session, plan)

    def on_end_of_input(self, session: Any, plan: StepPlan, holders: List[Any]) -> None:
        if self.position_of(session).note_end(holders) or plan.is_step:
            self.outcome.input_ended = True
