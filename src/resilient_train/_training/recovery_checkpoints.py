"""Checkpoints of the library's own, so that a kill costs seconds however seldom the script saves."""

import contextlib
import time
from typing import TYPE_CHECKING, Any, Callable, Optional

from resilient_train._checkpoints import names
from resilient_train._checkpoints.recovery_files import RecoveryCheckpoint, RecoveryFiles
from resilient_train._errors import NonFiniteError
from resilient_train._files import LOCAL, is_url
from resilient_train._rules import SaveFacts, may_save
from resilient_train._text import describe_error
from resilient_train._tf import savers, sessions, tf
from resilient_train._training.position_files import checkpoint_digest
from resilient_train._training.saved_iterators import SavedIterators
from resilient_train._training.session_state import SessionState

if TYPE_CHECKING:
    from resilient_train._training.run import Run

#: The share of a run's time that they may take.
_SHARE = 0.01
_MIN_INTERVAL_SECS = 2.0
#: Until the first has been timed.
_ASSUMED_BYTES_PER_SEC = 500e6


class RecoveryCheckpoints:
    """Of one run. It does nothing until ``use`` is called."""

    def __init__(self, run: "Run", clock: Callable[[], float] = time.monotonic) -> None:
        self._run, self._clock = run, clock
        self._files: Optional[RecoveryFiles] = None
        self._saver: Callable[[], Any] = lambda: None
        #: The script's newest checkpoint: its digest, its step and its size.
        self._parent, self.parent_step, self._size = "", 0, 0
        self._cost_secs: Optional[float] = None
        self._since = self._steps_done = 0.0
        #: The one that the current session has begun with.
        self.restored: Optional[RecoveryCheckpoint] = None

    def use(self, saver: Callable[[], Any]) -> None:
        """For a call whose state at a checkpoint is all in the variables that this saver writes."""
        run = self._run
        if run.selector and run.loop.is_alone and not is_url(run.selector.model_dir):
            self._files, self._saver = RecoveryFiles(run.selector.model_dir, self._forget), saver

    def restore_newer(self, session: Any, parent: str) -> None:
        """After the script's newest checkpoint has been restored, and before any hook or queue runner sees it."""
        run, files = self._run, self._files
        if files is None:
            return
        self._descend_from(parent, run.selector.step if run.selector else 0)
        found = files.newest(self._parent) if run.recovery.rollback is None else None
        if found and (found.step > (run.outcome.target or found.step) or not savers.is_plain(self._saver())):
            found = None
        files.remove(but=found.step if found else None)
        self.restored = found
        try:
            if found:
                savers.restore_variables(self._saver(), session, found.prefix)
        except tf.errors.OpError as error:
            files.remove()
            message = "A recovery checkpoint cannot be restored, so the script's own is used. " + describe_error(error)
            raise tf.errors.AbortedError(None, None, message) from error

    def note_save(self, prefix: str, step: int) -> None:
        """Of the script's own."""
        if self._files:
            self._descend_from(prefix, step)
            self.remove()

    def remove(self) -> None:
        if self._files:
            with contextlib.suppress(OSError):
                self._files.remove()

    def after_pass(self, session: Any) -> None:
        """Of the loop, with its hooks."""
        run, files = self._run, self._files
        has_stepped, self._steps_done = run.outcome.steps_done > self._steps_done, run.outcome.steps_done
        if not (files and self._parent and has_stepped):
            return
        cost_secs = self._size / _ASSUMED_BYTES_PER_SEC if self._cost_secs is None else self._cost_secs
        started = self._clock()
        if started - self._since < max(_MIN_INTERVAL_SECS, cost_secs / _SHARE):
            return
        try:
            with run.link.activity("saving"), sessions.unobserved(), run.saves.lock:
                self._save(session, files)
        except (OSError, NonFiniteError, tf.errors.OpError) as error:
            self.remove()
            if not isinstance(error, NonFiniteError):
                run.ledger.warn_once(
                    "A recovery checkpoint could not be written ({}). Training goes on.".format(type(error).__name__)
                )
        self._since = self._clock()
        self._cost_secs = self._since - started
        run.spend("saving_secs", self._cost_secs)

    def _save(self, session: Any, files: RecoveryFiles) -> None:
        run, state, position = self._run, SessionState.of(session), self._run.position_of(session)
        step = state.global_step(session) or 0
        is_of_use = run.recovery.has_only_stepped and not position.refusal_to_resume() and step > self.parent_step
        is_of_use &= not SavedIterators.of(run, session).have_guards
        if not (is_of_use and savers.is_plain(self._saver()) and files.has_room(self._size)):
            return
        with state.lock.between_steps() as is_between:
            if may_save(SaveFacts(is_between, not (state.is_replaced or state.pending_error), is_own_place=True)):
                return
            run.check_weights(session)
            position.store(session, step, "", {})
            files.write(step, self._parent, lambda prefix: savers.save_variables(self._saver(), session, prefix))
        run.recovery.note_checkpoint(step)
        run.saves.note_progress(step)
        run.link.progressed(step)

    def _descend_from(self, prefix: str, step: int) -> None:
        self._parent, self.parent_step, self._since = checkpoint_digest(prefix), step, self._clock()
        self._size = sum(LOCAL.stat(path).size for path in names.files_of(LOCAL, prefix))

    def _forget(self, step: int) -> None:
        if step != self.parent_step:
            self._run.positions.forget(step)
