"""Answers SIGTERM between two steps, with a save where one is allowed."""

import contextlib
import threading
from typing import TYPE_CHECKING, Any, Callable, Iterator, Optional

from resilient_train._tf import sessions
from resilient_train._training.session_state import SessionState
from resilient_train._training.signals import Signals

if TYPE_CHECKING:
    from resilient_train._training.run import Run


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class Preemption:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self.signals = Signals(run.policy.grace_secs, run.ledger, self._leave_block if run.is_block else None)
        #: Of a block: the session that has trained last, and the exit code once SIGTERM has been answered.
        self.session: Any = None
        self.exit_code = 0
        #: Of an evaluation: answers for the training call that it is inside of.
        self.outer: Optional[Callable[[], None]] = None
        self._is_installed = False

    def follow(self, session: Any) -> None:
        """Only the main thread can take the signals, and the steps may be on others."""
        self.session, self._is_installed = session, self._is_installed and session is self.session
        self._install()

    def _install(self) -> None:
        if self.session is not None and not self._is_installed and _is_main_thread():
            self._is_installed = True
            self.signals.install()

    def answer(self, session: Any = None) -> None:
        """Is called wherever the run can be left. Without a session, nothing is saved."""
        if self.exit_code:
            raise SystemExit(self.exit_code)
        if self.outer:
            self.outer()
        elif not self._run.is_block and self.signals.is_pending() and _is_main_thread():
            is_saved = session is not None and self._run.saves.save_unasked(session)
            self.signals.answer(self._run.outcome.step, is_saved)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """For a step or a save. A call defers from its first step on, and a block only meanwhile."""
        self._install()
        if self.signals.deferring or not _is_main_thread():
            yield
            return
        self.signals.deferring = True
        try:
            yield
        finally:
            self.signals.deferring = not self._run.is_block
            if self._run.is_block and self.signals.is_pending():
                self._leave_block()

    def _leave_block(self) -> None:
        """Runs on the main thread, outside TensorFlow."""
        run, session, is_saved = self._run, self.session, False
        state = None if session is None or sessions.is_closed(session) else SessionState.of(session)
        if state and state.steps_unsaved and state.is_replaced:
            return  # The next step answers, or the grace time.
        self.signals.deferring = True
        try:
            is_saved = bool(state and state.steps_unsaved) and run.saves.save_unasked(session)
        except Exception as error:
            run.ledger.warn_once("The step could not be saved at SIGTERM. {}".format(error))
        finally:
            self.signals.deferring = False
        self.exit_code = 128 + (self.signals.pending or 0)
        self.signals.answer(run.outcome.step, is_saved)
