"""The sessions of a protected block that belong to no Estimator, Slim or ``MonitoredTrainingSession`` call."""

import contextlib
import threading
from typing import Any, Callable, Iterator, Optional, TypeVar

from resilient_train._errors import NonFiniteError, RestartRequiredError
from resilient_train._input.context import InputContext
from resilient_train._input.counted_queues import CountedQueues
from resilient_train._ledger.log import LOGGER
from resilient_train._policy import Policy, changed_settings
from resilient_train._text import listed, printable
from resilient_train._tf import VERSION, sessions, tf
from resilient_train._tf.attached import attached, attached_or_new
from resilient_train._tf.effects import Effects
from resilient_train._training.loop_checkpoints import LoopCheckpoints
from resilient_train._training.loop_ledger import LoopLedger
from resilient_train._training.loop_saves import SaveCall
from resilient_train._training.loop_session import LoopSession
from resilient_train._training.run import Run
from resilient_train._training.signals import Signals

T = TypeVar("T")


class DivergedError(NonFiniteError, RestartRequiredError):
    """A relaunch goes back to the last finite checkpoint."""


class CustomLoopRun(Run):
    """The loop is the user's own, so no step is repeated. Its runs, saves and restores are observed."""

    ledger: LoopLedger

    def __init__(self, policy: Policy, model_dir: Optional[str]) -> None:
        super().__init__(policy, LoopLedger(policy, model_dir), "train")
        self.checkpoints = LoopCheckpoints(self, self.ledger)
        self._has_model_dir = model_dir is not None
        self._signals = Signals(policy.grace_secs, self.ledger, self._leave_at_signal)
        self._thread = threading.local()
        self._beginning = threading.RLock()
        #: The session that trained or read weights last, until it is closed or another is made.
        self._session: Any = None
        self._start_step: Optional[int] = None
        #: What the block must end with, whatever the script makes of it.
        self._verdict: Optional[BaseException] = None
        #: The exit code, once SIGTERM has been answered.
        self._exit_code = 0
        self._has_run = self._has_signals = False
        self._untrained: Optional[LoopSession] = None

    @staticmethod
    def state_of(session: Any) -> LoopSession:
        return attached(session, LoopSession) or attached_or_new(
            session, LoopSession, lambda: LoopSession(session.graph)
        )

    @property
    def is_busy(self) -> bool:
        """Whether this thread is inside a save, or a run of our own."""
        return getattr(self._thread, "is_busy", False)

    def is_step(self, session: Any, fetches: Any) -> bool:
        variables = self.state_of(session).variables
        return variables.trains(variables.effects(fetches))

    def run_session(self, session: Any, fetches: Any, feed_dict: Any, action: Callable[[], T]) -> T:
        """One ``Session.run``."""
        if self.is_busy:
            return action()
        state, self._has_run = self.state_of(session), True
        effects = state.variables.effects(fetches)
        self._take_signals(state)
        if state.finds_global_step_stuck(effects):
            LOGGER.warning(  # In the log alone, since the loop may well end.
                "The loop reads the global step, but no run has moved it in %s steps. A limit or a schedule that goes "
                "by it is never reached. Give it to the optimizer, as in minimize(loss, global_step=global_step).",
                format(state.steps, ","),
            )
        if effects.filled or effects.closed:
            CountedQueues.note(session.graph, effects.filled, effects.closed)
        with attached_or_new(session.graph, InputContext).real_errors():
            if state.variables.trains(effects):
                return self._step(session, state, effects, action)
            if threading.current_thread() is not threading.main_thread():
                result = action()
            else:
                with self._deferring_signals(), self.link.activity("starting" if effects.assigned else "evaluating"):
                    result = action()
                if not effects.assigned:
                    self.link.stepped(None)
        state.note(effects, feed_dict)
        if state.read and not state.steps and self._session is None:
            self._session = session
        return result

    def save(self, session: Any, call: SaveCall, is_export: bool = False) -> Optional[str]:
        state = self.state_of(session)
        self._take_signals(state)
        with self._deferring_signals(), self._busy(), self.link.activity("saving"), state.between_steps():
            if state.check(session):
                raise self._diverged(state, "so they are not saved")
            if is_export:
                return self.save_with_retries(lambda: call.save(call.path, None), call.saver, call.path, False)
            return self.checkpoints.save(session, state, call)

    def leave_session(self, session: Any = None) -> None:
        """The script closes a session, or without one makes another or ends."""
        last = self._session
        if last is None or session not in (None, last) or self.is_busy:
            return
        self._session, state = None, self.state_of(last)
        if not state.steps:
            self._record_evaluation(state)
            return
        self.link.left_loop()
        if not (sessions.is_closed(last) or last.sess_str):  # A read from a cluster that has gone would never end.
            with self._busy(), contextlib.suppress(tf.errors.OpError, RuntimeError):
                state.correct_step(last)
                self.step = state.step
                state.check(last)
        if state.poisoned:
            self._diverged(state, "so the run has failed")

    def end(self, error: Optional[BaseException]) -> None:
        """Raises what the script has swallowed. A healthy loop that named no directory leaves nothing behind."""
        try:
            self.leave_session()
        finally:
            self._signals.uninstall()
        if self._untrained and not self.steps_done:
            self._record_weights(self._untrained, "eval")
        outcome = None if isinstance(error, SystemExit) and not error.code else error
        if self._exit_code:
            outcome = outcome or SystemExit(self._exit_code)
        elif outcome is None or (isinstance(self._verdict, DivergedError) and not isinstance(error, KeyboardInterrupt)):
            outcome = self._verdict
        self.ledger.settle()
        if self.ledger.is_written or self._verdict or (self._has_model_dir and self._has_run):
            self.ledger.write_all()
            facts = {"start_step": self._start_step, "final_step": self.step} if self.steps_done else {}
            self.ledger.end_run(outcome, "", **facts)
        if outcome is not None and outcome is not error:
            raise outcome

    def _step(self, session: Any, state: LoopSession, effects: Effects, action: Callable[[], T]) -> T:
        if self._exit_code:
            raise SystemExit(self._exit_code)
        if state.poisoned:  # The script has had its turn to go back to a checkpoint by itself.
            raise self._diverged(state, "so training stops")
        if session is not self._session or not state.has_begun:
            with self._beginning:
                self._begin(session, state)
        with self._deferring_signals():
            with state.in_step(), self.link.activity("training"):
                result = action()
                state.count(effects)
            self.steps_done += 1
            self.step = state.step
            self.link.stepped(self.step)
            if state.looks_odd(result):
                with self._busy():
                    state.check(session)
        return result

    def _begin(self, session: Any, state: LoopSession) -> None:
        if not state.has_begun:
            if session is not self._session:
                self.leave_session()
            with self._busy(), self.link.activity("starting"):
                self.checkpoints.begin(session, state)
            if self._verdict:
                self.ledger.warn_once("The script goes on with another session. " + str(self._verdict))
            self._verdict = None
            self._record_start(state)
            self._record_weights(state, "train")
        self._session, state.has_begun, self._has_signals = session, True, False
        self._take_signals(state)

    def _take_signals(self, state: LoopSession) -> None:
        """Only the main thread can, and the steps may be taken on others."""
        if state.has_begun and not self._has_signals and threading.current_thread() is threading.main_thread():
            self._has_signals = True
            self._signals.install()

    def _record_start(self, state: LoopSession) -> None:
        if self._start_step is None:
            self._start_step = state.base
            self.ledger.record(
                "run_started", "", tensorflow=".".join(map(str, VERSION)), policy=changed_settings(self.policy)
            )
        verb = "resumes" if state.base else "starts"
        self.ledger.record("resumed", "Training {} at step {:,}.".format(verb, state.base), step=state.base)

    def _record_weights(self, state: LoopSession, mode: str) -> None:
        origin = state.origins.origin(None if mode == "train" else state.read)
        if origin:
            is_own = state.has_resumed or (origin.share == 1 and self.checkpoints.was_looked_up(origin.checkpoint))
            state.origins.record(self.ledger, origin, mode, is_own)

    def _record_evaluation(self, state: LoopSession) -> None:
        """Random weights are worth a word only if the script could have restored, and never trains."""
        origin = state.origins.origin(state.read)
        if origin and origin.checkpoint:
            self._record_weights(state, "eval")
        elif origin and not origin.assigned_share and self.checkpoints.has_looked:
            self._untrained = state
            return
        state.read = set()

    def _diverged(self, state: LoopSession, consequence: str) -> BaseException:
        last = self.checkpoints.last_finite
        message = "The weights hold NaN or infinity at step {:,}, {}: {}. {} {}".format(
            state.step,
            consequence,
            listed(state.poisoned),
            "The last finite checkpoint is {}.".format(printable(last)) if last else "There is no finite checkpoint.",
            "Lower the learning rate, clip the gradients, and look for a log or a division of zero.",
        )
        self._verdict = (DivergedError if last and self.link.supervised else NonFiniteError)(message)
        return self._verdict

    @contextlib.contextmanager
    def _busy(self) -> Iterator[None]:
        was_busy, self._thread.is_busy = self.is_busy, True
        try:
            yield
        finally:
            self._thread.is_busy = was_busy

    @contextlib.contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        if self._signals.deferring or threading.current_thread() is not threading.main_thread():
            yield
            return
        self._signals.deferring = True
        try:
            yield
        finally:
            self._signals.deferring = False
            if self._signals.is_pending():
                self._leave_at_signal()

    def _leave_at_signal(self) -> None:
        """Runs on the main thread, outside TensorFlow."""
        session, saved = self._session, False
        state = None if session is None or sessions.is_closed(session) else self.state_of(session)
        if state and state.steps_unsaved and state.is_replaced:
            return  # The next step answers, or the grace time.
        self._signals.deferring = True
        try:
            if state and state.steps_unsaved:
                with self._busy():
                    call = self.checkpoints.one_more_save(session, state)
                saved = call is not None and self.save(session, call) is not None
        except Exception as error:
            self.ledger.warn_once("The step could not be saved at SIGTERM. {}".format(error))
        finally:
            self._signals.deferring = False
        self._exit_code = 128 + (self._signals.pending or 0)
        self._signals.answer(state.step if state else self.step, saved)
