"""A protected training call: checkpoints, rollbacks, the input's position and signals."""

import contextlib
import threading
from typing import Any, Callable, Iterator, List, Optional, TypeVar

from resilient_train._checkpoints.selector import CheckpointSelector, PoisonedWeightsError, check_weights
from resilient_train._diagnosis import Phase, Verdict
from resilient_train._errors import NoDataError
from resilient_train._ledger import Ledger, Report
from resilient_train._policy import Policy, changed_settings
from resilient_train._retry import Attempt
from resilient_train._roles import Role
from resilient_train._supervisor import link
from resilient_train._supervisor.link import Plan
from resilient_train._text import describe_error
from resilient_train._tf import VERSION, sessions, tf
from resilient_train._training.blame import SessionSpent
from resilient_train._training.divergence import Divergence
from resilient_train._training.input_position import InputPosition
from resilient_train._training.run import Run
from resilient_train._training.signals import Signals
from resilient_train._training.summaries import write_summaries
from resilient_train._training.task_position import TaskPosition
from resilient_train._user_files import file_system

T = TypeVar("T")
_BLAMES_TO_SAVE_EARLY = 3


class TrainingRun(Run):
    """Args:
    policy: The settings.
    model_dir: Where the ledger goes.
    role: Which task this is.
    saves: Whether this process saves the checkpoints there.
    is_alone: Whether no other process trains the same weights.
    """

    activity = "training"
    retried = (Verdict.RETRY, Verdict.ROLL_BACK)

    def __init__(self, policy: Policy, model_dir: str, role: Role, saves: bool, is_alone: bool) -> None:
        link.current().enter(model_dir, str(role))
        super().__init__(policy, Ledger(policy, model_dir, file_system(model_dir), str(role)), "train")
        self.model_dir = model_dir
        self.selector = CheckpointSelector(model_dir, self.ledger, policy, self._on_good_checkpoint) if saves else None
        self.is_alone, secs = is_alone, policy.max_catch_up_secs
        self.position: Optional[InputPosition] = None
        if is_alone or model_dir:
            self.position = (
                InputPosition(model_dir, self.ledger, secs) if is_alone else TaskPosition(self.ledger, secs, False)
            )
        #: Saves a checkpoint at a signal. It gets the session and the step.
        self.save_now: Optional[Callable[[Any, int], object]] = None
        #: Each is called when the first session has been made, and its step is known.
        self.on_first_session: List[Callable[[], None]] = []
        self.start_step: Optional[int] = None
        self.target: Optional[int] = None
        self.input_ended = False
        #: The error of the last save, if that failed.
        self.failed_save: Optional[Exception] = None
        self.slim_loop: Any = None
        self._signals = Signals(policy.grace_secs, self.ledger)
        self.poll = self._leave_at_signal
        self._divergence = Divergence(policy.max_bad_fraction)
        self._step_lock, self._turnstile = threading.RLock(), threading.Lock()
        self._rollback: Optional[str] = None
        self._best_saved = self._furthest = -1
        self._planned = False
        #: Whether the session is about to be replaced. Its step may be half applied, and a search may have changed it.
        self._is_session_spent = False
        #: The step for which the input of this session has been started.
        self._input_step: Optional[int] = None
        #: The blames since the last checkpoint, and the step of a session after which to save one.
        self._blames = self._early_save = 0
        self.global_step: Any = None
        self.steps_in_session = 0

    def start(self) -> None:
        self.ledger.record(
            "run_started", "", tensorflow=".".join(map(str, VERSION)), policy=changed_settings(self.policy)
        )
        self._signals.install()

    @contextlib.contextmanager
    def running(self, on_report: Callable[[Report], object]) -> Iterator[None]:
        self.start()
        try:
            yield
        except BaseException as error:
            self.end(error)
            raise
        on_report(self.end(None))

    def use_saver_hooks(self, hooks: List[Any]) -> None:
        savers = sessions.SaverHook.among(hooks)
        if savers:
            self.save_now = savers[0].save
        if self.selector:
            self.selector.add_basenames([saver.save_path for saver in savers])

    def plan(self, steps: Optional[int], max_steps: Optional[int]) -> Plan:
        """Chooses the checkpoint, and works out what is left to do."""
        if not self.selector:
            self.target = max_steps
            return Plan(None)
        with self.link.activity("starting"):
            self.selector.choose()
            if max_steps is not None and self.selector.step >= max_steps:
                self.selector.choose(deep=True)
        self.step = self.selector.step
        plan = self.link.begin_training(self.model_dir, self.step, steps, max_steps, self.selector.fell_back)
        self._planned, self.target = True, plan.target
        return plan._replace(done=plan.done or (plan.target is not None and self.step >= plan.target))

    def end(self, error: Optional[BaseException]) -> Report:
        """Writes the summary. Raises ``NoDataError`` for a run that had nothing to train on."""
        try:
            nothing = error is None and self.input_ended and not self.steps_done
            if nothing and not (self.position and self.position.taken > 1):
                error = NoDataError(
                    "The input ended before the first step, so nothing was trained. Check that its file pattern "
                    "matches, that its filters keep something, and that there is a whole batch."
                )
                self.end(error)
                raise error
            if self.context and self.selector and self.ledger.report().fault_count:
                write_summaries(self.context, self.step or 0)
            if error is None:
                is_passed = not self.steps_done and self.target is not None and (self.step or 0) > self.target
                if self.position and not is_passed:  # The stored position is then a later call's.
                    self.position.finish()
                if self._planned:
                    self.link.end_training(self.step or 0)
            else:
                self.link.failed(error)
            start = self.step if self.start_step is None else self.start_step
            report = self.ledger.end_run(error, self._reason(), start_step=start, final_step=self.step)
        finally:
            self._signals.uninstall()
        if error is None:
            self._signals.answer()
        return report

    def _reason(self) -> str:
        if self.start_step is None or not self.steps_done:
            if self.target is not None and self.step is not None and self.step >= self.target:
                return "no step was run, since the checkpoint is already at or past step {:,}".format(self.target)
            return "no step was run, since " + (
                "an earlier launch had done them all"
                if self.input_ended or self.start_step is None
                else "a hook stopped it"
            )
        if self.input_ended and self.target is not None and (self.step or 0) < self.target:
            return "the input ended before step {:,}".format(self.target)
        return "the input ended" if self.input_ended else ""

    def before_session(self) -> None:
        super().before_session()
        self._signals.deferring, self._input_step, self._is_session_spent = False, None, False
        self.poll()
        if self.selector:
            self.selector.choose(deep=self._rollback is not None)

    def has_other_checkpoint(self, failed_path: str) -> bool:
        return self.selector is not None and self.selector.choose_another(failed_path)

    def session_ready(self, session: Any) -> None:
        if self.selector:
            self.selector.outdate()
            if self.selector.resume and not self.selector.deep:
                check_weights(session)
        if self.blamer and self.blamer.after_restore(session, self.step):
            self.on_blame()
        if self.blamer and self.blamer.has_changed_session():
            raise SessionSpent()
        reached = self.step
        if self.global_step is None:
            self.global_step = sessions.global_step(session.graph)
        step = self.read_step(session) or 0
        self.start_step = step if self.start_step is None else self.start_step
        if self._rollback is not None:
            where = "step {:,}".format(step) if step else "the start, with the weights initialised again"
            message = "{}\nTraining goes back to {}.".format(self._rollback, where)
            self.ledger.record("rollback", message, from_step=reached, to_step=step, step=reached)
        self._rollback, self.input_ended, self.steps_in_session = None, False, 0
        self.ledger.record(
            "resumed", "Training {} at step {:,}.".format("resumes" if step else "starts", step), step=step
        )
        self._start_input(step)
        while self.on_first_session:
            self.on_first_session.pop(0)()

    def before_runner(self, session: Any) -> None:
        """A runner reads ahead at once, and may start before ``session_ready``."""
        queued = [each for each in self.context.pipelines if each.is_queued] if self.context else []
        step = self.global_step if self.global_step is not None else sessions.global_step(session.graph)
        if self._input_step is None and queued and step is not None:
            with contextlib.suppress(tf.errors.FailedPreconditionError):
                self._start_input(int(session.run(step)))
        for pipeline in queued:
            pipeline.has_begun |= not pipeline.outline.kinds  # An iterator says so itself.

    def _start_input(self, step: int) -> None:
        if self.position and self.context and step != self._input_step:
            self._input_step = step
            self.position.start_session(self.context, step, bool(self.selector and self.selector.fell_back))

    def read_step(self, session: Any) -> Optional[int]:
        if self.global_step is not None:
            self.step = int(session.run(self.global_step))
        return self.step

    def run_step(self, session: Any, fetches: Any, action: Callable[[], T]) -> T:
        self.phase = Phase.STEP
        self._save_at_signal(session)
        with self._turnstile:  # A save on another thread goes between two steps, so that it is of one step.
            self._step_lock.acquire()
        try:
            position = self.position
            if position:
                with self.link.activity("replaying"):
                    self.with_real_error(lambda: position.advance(session, fetches, self.poll))
            self._signals.deferring = True
            try:
                result = self.with_blame(session, fetches, action)
            finally:
                if position:
                    position.after_first_batch()
            is_suspect = self.blamer is not None and self.blamer.after_step(session, fetches)
            if is_suspect or (position and self._divergence.is_suspect(position.taken)):
                check_weights(session)
        except tf.errors.OutOfRangeError:
            self.input_ended = True
            if self.steps_done:
                self.read_step(session)
                check_weights(session)
            raise
        except Exception as error:
            if self.blamer and self.rule_for(error).verdict is Verdict.ROLL_BACK:
                self.blamer.after_non_finite(session, fetches)
            self._is_session_spent = self.will_retry(error)
            raise
        finally:
            self._step_lock.release()
        self._count_step()
        if self.steps_in_session == self._early_save and self.save_now:
            self.save_now(session, self.read_step(session) or 0)
        self._save_at_signal(session)
        return result

    def owns_its_variables(self) -> bool:
        return self.is_alone and self.selector is not None

    def on_blame(self) -> None:
        """Each blame costs the steps since the last checkpoint. Where they pile up, the next one is taken sooner."""
        self.retrier.reset_attempts()
        self._divergence.forget()
        self._blames += 1
        self._early_save = self.steps_in_session * 3 // 4 if self._blames >= _BLAMES_TO_SAVE_EARLY else 0
        self._rollback = self._rollback or "A step has failed on a bad example, and may be half applied."

    def _count_step(self) -> None:
        self.steps_done += 1
        self.steps_in_session += 1
        self.link.stepped(self.step)
        if self.position:
            self.position.stepped(self.step)
        if self.position and self._divergence.is_cured(self.position.taken):
            self.retrier.reset_attempts()
        if self.retrier.failures and not self.selector and (self.step or self.steps_done) > self._furthest + 1:
            self.retrier.reset_attempts()  # Without checkpoints, getting further than before is the progress.

    def save(self, *args: Any) -> Optional[str]:
        """The arguments are those of ``_save``."""
        try:
            prefix = self._save(*args)
        except Exception as error:
            self.failed_save = error
            raise
        self.failed_save = None
        return prefix

    def _save(
        self, save: Callable[[], Optional[str]], saver: Any, session: Any, path: str, is_main: bool
    ) -> Optional[str]:
        """``is_main`` says that the save updates the directory's state file."""
        is_ours = is_main and self.selector is not None and self.selector.owns(path)
        is_inside = self._step_lock.acquire(blocking=False)
        if not is_inside:
            with self._turnstile:
                self._step_lock.acquire()
        try:
            if self._is_session_spent:  # Slim saves on a thread of its own.
                return None
            with self.link.activity("saving"):
                if is_ours:
                    check_weights(session)
                    step = self.read_step(session)
                    if self.position and step is not None:
                        self.position.saving(step)
                prefix = self.save_with_retries(save, saver, path, keeps_last_good=is_ours)
                if is_ours and prefix:
                    self.ledger.record("checkpoint_saved", "Saved " + prefix, step=self.step)
                    self._on_good_checkpoint(prefix, self.step or 0)
                return prefix
        finally:
            self._step_lock.release()

    def _on_good_checkpoint(self, prefix: str, step: int) -> None:
        if step > self._best_saved >= 0:
            self.retrier.reset_attempts()
            self._blames = self._early_save = 0
        self._best_saved = max(self._best_saved, step)
        self.report_checkpoint(prefix, step)

    def _log_retry(self, attempt: Attempt) -> None:
        if attempt.rule.verdict is not Verdict.ROLL_BACK:  # A rollback is recorded when its target is known.
            super()._log_retry(attempt)

    def _before_retry(self, attempt: Attempt) -> None:
        self._furthest = max(self._furthest, self.step or self.steps_done)
        if attempt.rule.verdict is not Verdict.ROLL_BACK:
            return
        self._rollback = describe_error(attempt.error)
        if self.blamer and isinstance(attempt.error, PoisonedWeightsError):
            self.blamer.watch()
        if self.is_alone and self.position and self.position.is_exact and self.phase is Phase.STEP:
            by_loss = not isinstance(attempt.error, PoisonedWeightsError)
            self._divergence.blame(self.position.taken, by_loss, self.position.skipped)

    def _wait(self, secs: float) -> None:
        if self._rollback is None or not self.selector:  # Time does not cure a NaN, unless the chief has to act.
            super()._wait(secs)

    def _save_at_signal(self, session: Any) -> None:
        if not self._signals.is_pending():
            return
        step = self.read_step(session)
        if self.save_now and step is not None:
            self.save_now(session, step)
        self._leave_at_signal(saved=self.save_now is not None and step is not None)

    def _leave_at_signal(self, saved: bool = False) -> None:
        if self._signals.pending is not None and threading.current_thread() is threading.main_thread():
            self._signals.answer(self.step, saved)
