"""Saves when the process is asked to leave."""

import weakref
from typing import Any

from resilient_train._run.signals import Signals
from resilient_train._tf import sessions, tf
from resilient_train.hooks._base import Hook


class PreemptionHook(Hook):
    """At SIGTERM, finishes the step, saves and exits with 143. Ctrl-C saves too, and a second one leaves at once.

    A step that outlasts ``Policy.grace_secs`` is not waited for. Training must run on the main thread.
    """

    def begin(self) -> None:
        super().begin()
        self._global_step = sessions.global_step(tf.get_default_graph())
        self._signals = Signals(self._monitor.policy.grace_secs, self._monitor.ledger)

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._is_protected:
            return
        signals, close = self._signals, weakref.WeakMethod(session.close)
        signals.install()
        signals.deferring = True

        def uninstall_and_close() -> None:  # A hook's own end is left out after a failure.
            signals.uninstall()
            (close() or (lambda: None))()

        session.close = uninstall_and_close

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
