"""The sessions of a protected block that belong to no Estimator, Slim or ``MonitoredTrainingSession`` call."""

import contextlib
import os
from typing import Any, Optional, Set

from resilient_train._errors import NonFiniteError
from resilient_train._files import is_url
from resilient_train._ledger.log import LOGGER
from resilient_train._ledger.of_loop import DEFAULT_DIRECTORY, HeldLedger
from resilient_train._policy import Policy
from resilient_train._supervisor import link
from resilient_train._text import printable
from resilient_train._tf import sessions, tf
from resilient_train._tf.attached import attached_or_new
from resilient_train._training.loop import Loop
from resilient_train._training.loop_checkpoints import DivergedError, model_of
from resilient_train._training.origins import restore_overwritten
from resilient_train._training.plans import StepPlan
from resilient_train._training.position_files import LoopPositions
from resilient_train._training.run import Run
from resilient_train._training.session_state import SessionState
from resilient_train._user_files import file_system

#: A global step is stuck once this many steps have each seen it read, and nothing has written it.
_STUCK_STEPS = 1000


class _Reads:
    """What the runs of one session that are no steps have read."""

    def __init__(self) -> None:
        self.weights: Set[str] = set()
        self.stuck_steps = self.read_at = 0
        self.has_taken_weights = False


class CustomLoop:
    """The loop is the script's own, so its sessions are never replaced. Its runs, saves and restores are observed."""

    def __init__(self, policy: Policy, model_dir: Optional[str]) -> None:
        earlier, self._has_model_dir = link.current().loop_ledger, model_dir is not None
        directory = model_dir or (earlier.directory if earlier else os.path.abspath(DEFAULT_DIRECTORY))
        self.ledger = HeldLedger(policy, directory, file_system(directory), self._announce)
        #: The ledger goes where the script saves, when the run ends.
        self._place = link.LoopLedger(
            directory,
            earlier.destination if earlier and not model_dir else directory,
            (earlier.writers if earlier else []) + [self.ledger.writer],
        )
        self._is_fixed = model_dir is not None
        loop = Loop(before_first_step=self._begin, after_other_run=self._after_other_run)
        self.run = Run(policy, self.ledger, "train", loop, is_block=True)
        self.run.positions, self.run.saves.checkpoints.on_save = LoopPositions(), self._on_save
        self.run.link.place_ledger(self._place)
        #: The session that has read weights last without training, and one whose weights were never restored.
        self._reader: Any = None
        self._untrained: Any = None
        self._last_trained: Any = None
        self._has_run = False

    def leave_session(self, session: Any = None) -> None:
        """The script closes a session, or without one makes another or ends."""
        run, last = self.run, self.run.preemption.session
        if self._reader is not None and session in (None, self._reader):
            reader, self._reader = self._reader, None
            self._record_evaluation(reader)
        if last is None or session not in (None, last):
            return
        run.preemption.session, state = None, SessionState.of(last)
        run.link.left_loop()
        if not (sessions.is_closed(last) or last.sess_str):  # A read from a cluster that has gone would never end.
            with contextlib.suppress(tf.errors.OpError, RuntimeError, NonFiniteError):
                run.outcome.step = state.global_step(last) if state.moves_global_step else state.step
                run.check_weights(last)
        if state.pending_error:
            run.stop_with(state.pending_error)
        self._last_trained = last

    def end(self, error: Optional[BaseException], has_calls: bool) -> None:
        """Raises what the script has swallowed. A healthy loop that named no directory leaves nothing behind."""
        run, outcome = self.run, self.run.outcome
        try:
            self.leave_session()
        finally:
            run.preemption.signals.uninstall()
        if self._untrained and not (outcome.steps_done or has_calls):
            self._record_weights(self._untrained, "eval", False)
        result = None if isinstance(error, SystemExit) and not error.code else error
        if run.preemption.exit_code:
            result = result or SystemExit(run.preemption.exit_code)
        elif result is None or (
            isinstance(outcome.verdict, DivergedError) and not isinstance(error, KeyboardInterrupt)
        ):
            result = outcome.verdict or self._last_objection()
        if result is None:
            run.positions.finish()
        directory, destination, writers = self._place
        if destination != directory and not (result and run.link.supervised):  # Or else a relaunch may follow.
            self.ledger.move_to(destination, file_system(destination), writers[:-1])
            run.link.place_ledger(self._place._replace(directory=destination))
        has_run = self._has_run or outcome.start_step is not None
        facts = run.closing_facts(result)
        facts.update({"start_step": outcome.start_step, "final_step": outcome.step} if outcome.steps_done else {})
        if (
            outcome.verdict
            or (self._has_model_dir and has_run)
            or (isinstance(result, Exception) and outcome.steps_done)
        ):
            self.ledger.write_all()
        is_idle = not (outcome.steps_done or has_calls) and run.saves.checkpoints.has_saved
        if self.ledger.is_written or outcome.start_step is not None or is_idle or facts["observed"]:
            self.ledger.end_run(result, "no training step was run before the save" if is_idle else "", **facts)
        if result is not None and result is not error:
            raise result

    def _last_objection(self) -> Optional[BaseException]:
        try:
            if self._last_trained is not None:
                self.run.position_of(self._last_trained).script.check_end()
                self.run.context.skips.end_of_run()
        except Exception as error:
            return error
        return None

    def _begin(self, session: Any) -> None:
        run, state, checkpoints = self.run, SessionState.of(session), self.run.saves.checkpoints
        self._reader = None if self._reader is session else self._reader
        self.leave_session()
        resumed = checkpoints.resumed_step(state)
        run.link.loop_begins(model_of(state), resumed is not None)
        if resumed:
            restore_overwritten(session, state.origins, run.link)
        state.step = (state.global_step(session) or 0) if resumed is None or resumed < 0 else resumed
        checkpoints.begin(session, state, resumed is not None)
        if run.outcome.verdict:
            self.ledger.warn_once("The script goes on with another session. " + str(run.outcome.verdict))
        run.outcome.verdict = None
        if run.link.relaunched:
            self.ledger.write_all()
        if run.outcome.start_step is None:
            run.record_start()
        run.record_step(state.step)
        self._record_weights(session, "train", resumed is not None)
        run.preemption.follow(session)

    def _after_other_run(self, session: Any, plan: StepPlan) -> None:
        state, reads, effects = SessionState.of(session), attached_or_new(session, _Reads), plan.effects
        self._has_run, name = True, state.variables.global_step
        if not effects.assigned:
            self.run.link.stepped(None)
            reads.weights |= effects.read
            self._reader = session if reads.weights and not state.steps and self._reader is None else self._reader
        if state.steps and not reads.has_taken_weights and plan.fetches_all_of(state.updated_weights):
            reads.has_taken_weights = True
            self.run.link.took_weights(model_of(state))
        if (
            name in effects.read
            and not (state.moves_global_step or state.sets_global_step)
            and reads.read_at != state.steps
        ):
            reads.stuck_steps, reads.read_at = reads.stuck_steps + 1, state.steps
            if reads.stuck_steps == _STUCK_STEPS:
                LOGGER.warning(  # In the log alone, since the loop may well end.
                    "The loop reads the global step, but no run has moved it in %s steps. A limit or a schedule that "
                    "goes by it is never reached. Give it to the optimizer, as in minimize(loss, "
                    "global_step=global_step).",
                    format(state.steps, ","),
                )

    def _on_save(self, directory: str, was_cleared: bool) -> None:
        """Some scripts empty their directory before each save, and fail on a folder in it."""
        destination = (
            self._place.directory if was_cleared else directory if is_url(directory) else os.path.abspath(directory)
        )
        if (not self._is_fixed or (was_cleared and not self._has_model_dir)) and destination != self._place.destination:
            self._place = self._place._replace(destination=destination)
            self.run.link.place_ledger(self._place)
        self._is_fixed |= was_cleared or self.run.saves.checkpoints.was_looked_up(os.path.join(directory, "any"))

    def _announce(self) -> None:
        if not self._has_model_dir:
            LOGGER.warning(
                "Until the run ends, the ledger goes to %s. To choose, give --model-dir, or protect(model_dir=...).",
                printable(self._place.directory),
            )

    def _record_weights(self, session: Any, mode: str, has_resumed: bool) -> None:
        origins = SessionState.of(session).origins
        origin = origins.origin(None if mode == "train" else attached_or_new(session, _Reads).weights)
        if origin:
            is_own = has_resumed or (origin.share == 1 and self.run.saves.checkpoints.was_looked_up(origin.checkpoint))
            origins.record(self.ledger, origin, mode, is_own)

    def _record_evaluation(self, session: Any) -> None:
        """Random weights are worth a word only if the script could have restored, and never trains."""
        origin = SessionState.of(session).origins.origin(attached_or_new(session, _Reads).weights)
        if origin and origin.checkpoint:
            self._record_weights(session, "eval", False)
        elif origin and not origin.assigned_share and self.run.saves.checkpoints.has_looked:
            self._untrained = session
