"""One training call of an Estimator, of Slim or of a ``MonitoredTrainingSession``, from its plan to its summary."""

import contextlib
from typing import Any, Callable, Iterator, List, Optional

from resilient_train import _roles
from resilient_train._checkpoints.selector import CheckpointSelector
from resilient_train._errors import NoDataError
from resilient_train._ledger import Ledger, Report
from resilient_train._policy import Policy
from resilient_train._roles import Role
from resilient_train._supervisor import link
from resilient_train._supervisor.link import Plan
from resilient_train._tf import sessions
from resilient_train._tf.attached import attach, attached
from resilient_train._training.call_watch import CallWatch
from resilient_train._training.loop import Loop
from resilient_train._training.origins import restore_overwritten
from resilient_train._training.position_files import CallPositions
from resilient_train._training.ranks import Ranks
from resilient_train._training.run import Run
from resilient_train._training.saved_iterators import SavedIterators
from resilient_train._training.session_state import SessionState
from resilient_train._training.summaries import write_summaries
from resilient_train._user_files import file_system


class TrainingCall:
    """Args:
    policy: The settings.
    model_dir: Where the ledger goes.
    role: Which task this is, as the training code sees it. That knows nothing of ranks.
    saves: Whether this process saves the checkpoints there.
    loop: What is particular to the entry point.
    """

    def __init__(self, policy: Policy, model_dir: str, role: Role, saves: bool, loop: Loop) -> None:
        rank = _roles.rank() if loop.is_alone else None
        in_lockstep = rank is not None and _roles.in_lockstep()
        if rank or in_lockstep:
            role, saves, loop = Role.of_rank(rank or 0), saves and not rank, loop._replace(is_alone=False)
        link.current().enter(model_dir, str(role))
        has_directory = not (rank and in_lockstep)  # The own directory of a later rank is mostly a temporary one.
        ledger = Ledger(policy, model_dir if has_directory else None, file_system(model_dir), str(role))
        self.model_dir = model_dir
        self.run = run = Run(policy, ledger, "train", loop._replace(before_first_step=self._before_first_step))
        run.selector = CheckpointSelector(model_dir, ledger, policy, run.saves.on_good_checkpoint) if saves else None
        positions = CallPositions(
            ledger, not loop.is_alone, in_lockstep, lambda: bool(run.selector and run.selector.fell_back)
        )
        self.ranks = Ranks(run, rank or 0, model_dir, positions) if in_lockstep else None
        run.positions = run.positions if self.ranks else positions
        self.watch = CallWatch(run)
        #: Each is called when the first session has been made, and its step is known.
        self.on_first_session: List[Callable[[], None]] = []
        self.slim_loop: Any = None
        self._plan: Optional[Plan] = None
        self._session: Any = None
        self._input_hooks: List[Any] = []

    @staticmethod
    def of(graph: Any) -> Optional["TrainingCall"]:
        call = attached(graph, TrainingCall)
        return call if call and call.run is Run.of(graph) else None

    def attach(self, graph: Any) -> None:
        self.run.attach(graph)
        attach(graph, TrainingCall, self)

    def start(self) -> None:
        self.run.record_start()
        self.run.preemption.signals.install()

    @contextlib.contextmanager
    def running(self, on_report: Callable[[Report], object]) -> Iterator[None]:
        self.start()
        try:
            yield
        except BaseException as error:
            self.end(error)
            raise
        on_report(self.end(None))

    def use_hooks(self, hooks: List[Any]) -> None:
        """Those of the session. It may add one."""
        run, savers, stop = self.run, sessions.SaverHook.among(hooks), sessions.StopHook.among(hooks)
        run.loop = run.loop._replace(losses=sessions.watched_losses(hooks), has_last_step=stop is not None)
        self._input_hooks = sessions.input_checkpoint_hooks(hooks)
        if savers:
            run.loop = run.loop._replace(save=savers[0].save, save_hooks=savers)
        if len(savers) == 1 and not savers[0].has_own_listeners and (stop or run.loop.ends_by_global_step):
            if not self._input_hooks:
                run.saves.recovery.use(savers[0].saver)
        if run.selector:
            run.selector.add_basenames([saver.save_path for saver in savers])
        if self.ranks:
            hooks.append(self.ranks.hook(stop, self._begin))

    def plan(self, steps: Optional[int], max_steps: Optional[int]) -> Plan:
        """Chooses the checkpoint, and works out what is left to do."""
        run, selector = self.run, self.run.selector
        if not selector:
            run.outcome.target = max_steps
            return Plan(None)
        with run.link.activity("starting"):
            selector.choose()
            if max_steps is not None and selector.step >= max_steps:
                selector.choose(deep=True)
        run.outcome.step = selector.step
        plan = run.link.begin_training(self.model_dir, selector.step, steps, max_steps, selector.fell_back)
        run.outcome.target = plan.target
        plan = self._plan = plan._replace(done=plan.done or (plan.target is not None and selector.step >= plan.target))
        if (
            self.ranks
        ):  # Rank 0 must not leave out a call that the others make, so its plan takes effect in the session.
            self.ranks.plan = plan
        return Plan(None) if self.ranks else plan

    def session_ready(self, session: Any) -> None:
        """Is called with each new session, before the user's hooks are. Later ranks have their step after those."""
        self._session = session
        for hook in self._input_hooks:
            sessions.have_input_restored(hook)
            SavedIterators.of(self.run, session).have_own_checkpoints = True
        if not (self.ranks and self.ranks.rank):
            self._begin(session)

    def hooks_ready(self) -> None:
        """Is called when they have all seen a new session."""
        recovery = self.run.saves.recovery
        for saver in self.run.loop.save_hooks if recovery.restored else ():
            saver.count_from(recovery.parent_step)

    def _begin(self, session: Any) -> None:
        run, state = self.run, SessionState.of(session)
        if run.selector:
            run.selector.outdate()
            if run.selector.resume and not run.selector.deep:
                run.check_weights(session)
        reached, step = run.outcome.step, state.global_step(session) or 0
        state.step = step
        if run.recovery.rollback is not None:
            where = "step {:,}".format(step) if step else "the start, with the weights initialised again"
            message = "{}\nTraining goes back to {}.".format(run.recovery.rollback, where)
            run.ledger.record("rollback", message, from_step=reached, to_step=step, step=reached)
        run.recovery.rollback = None
        run.recovery.note_checkpoint(step)
        run.record_step(step)
        while self.on_first_session:
            self.on_first_session.pop(0)()

    def _before_first_step(self, session: Any) -> None:
        run, state = self.run, SessionState.of(session)
        if self.ranks:
            self.ranks.meet(session, self._begin)  # Slim has no hooks.
        start = self._plan.start if self._plan and self._plan.start is not None else run.outcome.start_step
        if run.selector and run.selector.resume and start is not None and state.step > start:
            restore_overwritten(session, state.origins, run.link)
        if not (self.ranks and self.ranks.rank):  # Its weights are those of rank 0.
            self.watch.begin(session)

    def end(self, error: Optional[BaseException]) -> Report:
        """Writes the summary. Raises what is wrong with a run that has ended without an error."""
        run, outcome = self.run, self.run.outcome
        run.ledger.store_in(self.model_dir, file_system(self.model_dir))
        if error is None:
            try:
                self._check_end()
            except Exception as objection:
                self.end(objection)
                raise
        try:
            if run.selector and run.ledger.report().fault_count:
                write_summaries(run.context, outcome.step or 0)
            if error is None:
                is_passed = (
                    not outcome.steps_done and outcome.target is not None and (outcome.step or 0) > outcome.target
                )
                if not is_passed:  # The stored position is then a later call's.
                    with contextlib.suppress(OSError):
                        run.positions.finish()
                if outcome.start_step is not None:
                    run.saves.recovery.remove()
                if self._plan:
                    run.link.end_training(outcome.step or 0)
            else:
                run.link.failed(error)
            start = outcome.step if outcome.start_step is None else outcome.start_step
            facts = dict(run.closing_facts(error), start_step=start, final_step=outcome.step)
            report = run.ledger.end_run(error, self._reason(), **facts)
        finally:
            run.preemption.signals.uninstall()
        if error is None:
            run.preemption.signals.answer()
        return report

    def _check_end(self) -> None:
        if self._session is None:
            return
        run, position = self.run, self.run.position_of(self._session)
        if run.outcome.input_ended and not run.outcome.steps_done and not (position.stored and position.stored.batches):
            raise NoDataError(
                "The input ended before the first step, so nothing was trained. Check that its file pattern matches, "
                "that its filters keep something, and that there is a whole batch."
            )
        position.script.check_end()
        run.context.skips.end_of_run()

    def _reason(self) -> str:
        outcome = self.run.outcome
        if outcome.start_step is None or not outcome.steps_done:
            if outcome.target is not None and outcome.step is not None and outcome.step >= outcome.target:
                return "no step was run, since the model is already at or past step {:,}".format(outcome.target)
            is_done = outcome.input_ended or outcome.start_step is None
            return "no step was run, since " + (
                "an earlier launch had done them all" if is_done else "a hook stopped it"
            )
        if outcome.input_ended and outcome.target is not None and (outcome.step or 0) < outcome.target:
            return "the input ended before step {:,}".format(outcome.target)
        return "the input ended" if outcome.input_ended else ""
