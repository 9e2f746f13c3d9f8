"""Makes each save of a protected session: between two steps, of finite weights, and with the input's position."""

import threading
import time
from typing import TYPE_CHECKING, Any, Callable, Dict, Optional

from resilient_train._checkpoints import names
from resilient_train._checkpoints.save_restore import save_with_retries
from resilient_train._diagnosis import Phase
from resilient_train._retry import Retrier
from resilient_train._rules import SaveFacts, may_save
from resilient_train._tf import sessions
from resilient_train._training.loop_checkpoints import LoopCheckpoints
from resilient_train._training.recovery_checkpoints import RecoveryCheckpoints
from resilient_train._training.save_series import SaveCall
from resilient_train._training.saved_iterators import SavedIterators
from resilient_train._training.session_state import SessionState
from resilient_train._user_files import file_system

if TYPE_CHECKING:
    from resilient_train._training.run import Run


class Saves:
    def __init__(self, run: "Run") -> None:
        self._run = run
        #: Of the script's own loops.
        self.checkpoints = LoopCheckpoints(run)
        #: The error of the last save, if that failed.
        self.failure: Optional[Exception] = None
        self._best_step = -1
        self.lock = threading.RLock()
        self.recovery = RecoveryCheckpoints(run)

    def save(self, session: Any, call: SaveCall) -> Optional[str]:
        """For a save that the script or one of its hooks has asked for."""
        run, state, started = self._run, SessionState.of(session), time.monotonic()
        try:
            with run.preemption.deferred() if run.is_block else self.lock, run.link.activity("saving"):
                with state.lock.between_steps(), sessions.unobserved():
                    # Slim saves on a thread of its own.
                    prefix = None if run.recovery.is_session_lost else self._save(session, state, call)
        except Exception as error:
            self.failure = error
            raise
        finally:
            run.spend("saving_secs", time.monotonic() - started)
        self.failure = None
        return prefix

    def save_unasked(self, session: Any) -> bool:
        """At a signal. Returns whether the step is saved."""
        run, state = self._run, SessionState.of(session)
        step = state.global_step(session)
        with state.lock.between_steps() as is_between:
            facts = SaveFacts(is_between, has_trained_weights=not (state.is_replaced or state.pending_error))
            if run.is_block:
                call, series = self.checkpoints.one_more_save(session, state)
            else:
                call, series = None, {"is_periodic": True, "is_numbered_by_step": True, "would_overwrite": False}
            if not may_save(facts._replace(**series)):
                if call:
                    return self.save(session, call) is not None
                if run.loop.save and step is not None:
                    with sessions.unobserved(False):  # It comes back here, for its position.
                        run.loop.save(session, step)
                    return True
            elif call and not may_save(facts._replace(is_own_place=True)):
                with sessions.unobserved():
                    run.check_weights(session)
                    return self.checkpoints.save_apart(
                        SavedIterators.of(run, session).with_positions(session, call), state
                    )
        return False

    def with_retries(self, save: Callable[[], Optional[str]], call: SaveCall, keeps_last_good: bool) -> Optional[str]:
        run = self._run
        retrier = Retrier(run.policy, run.ledger.record_retry, run.recovery.wait)
        return save_with_retries(save, call.saver, call.path, retrier, run.ledger, keeps_last_good)

    def with_position(self, session: Any, step: int, call: SaveCall, facts: Dict[str, Any]) -> Optional[str]:
        """The checkpoint and the position are one save, and are retried together."""
        run = self._run

        def save() -> Optional[str]:
            try:
                run.position_of(session).store(session, step, call.path, facts)
                prefix = call.save(call.path, call.number)
            except Exception:
                self.recovery.remove()  # It may have the room that this needs.
                raise
            if prefix:
                run.positions.saved(prefix)
            return prefix

        return self.with_retries(save, call, keeps_last_good=not run.is_block)

    def note_progress(self, step: int) -> None:
        """For a step that a new session would begin at."""
        if step > self._best_step >= 0:
            self._run.recovery.retrier.reset_attempts()
        self._best_step = max(self._best_step, step)

    def on_good_checkpoint(self, prefix: str, step: int) -> None:
        run = self._run
        self.note_progress(step)
        if run.link.supervised:
            run.link.checkpoint(prefix, step, names.files_of(file_system(prefix), prefix))

    def _save(self, session: Any, state: SessionState, call: SaveCall) -> Optional[str]:
        run, call = self._run, SavedIterators.of(self._run, session).with_positions(session, call)
        is_ours = call.writes_state and run.selector is not None and run.selector.owns(call.path)
        if is_ours and self.recovery.restored and run.recovery.phase is Phase.CREATE and run.loop.save_hooks:
            return run.selector.resume.prefix if run.selector and run.selector.resume else None  # Stock's is saved.
        if run.is_block or is_ours:
            run.check_weights(session)
        if run.is_block and not call.is_export:
            return self.checkpoints.save(session, state, call)
        step = state.global_step(session) if is_ours else None
        if step is None:
            return self.with_retries(lambda: call.save(call.path, call.number), call, is_ours)
        run.outcome.step = state.step = step
        prefix = self.with_position(session, step, call, {})
        if prefix:
            run.ledger.record("checkpoint_saved", "Saved " + prefix, step=step)
            run.recovery.note_checkpoint(step)
            self.recovery.note_save(prefix, step)
            self.on_good_checkpoint(prefix, step)
        return prefix
