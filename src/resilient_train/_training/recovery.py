"""Retries what can change, and takes a run back to its checkpoint in a new session."""

import time
from typing import TYPE_CHECKING, Any, Callable, Optional, TypeVar

from resilient_train._diagnosis import Phase, Rule, Symptom, Verdict, diagnose
from resilient_train._errors import NonFiniteError, ResilientTrainError, RestartRequiredError, instead_of
from resilient_train._retry import Attempt, Retrier
from resilient_train._rules import RollBackFacts, may_roll_back
from resilient_train._text import describe_error
from resilient_train._tf.run_calls import RunCall
from resilient_train._training.plans import StepPlan
from resilient_train._training.run_log import RunLog

if TYPE_CHECKING:
    from resilient_train._training.run import Run

T = TypeVar("T")


class Recovery:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self.phase = Phase.CREATE
        self._retried = (Verdict.RETRY, Verdict.ROLL_BACK) if run.mode == "train" else (Verdict.RETRY,)
        self.retrier = Retrier(run.policy, self._log_retry, self.wait, self._retried, self._before_retry)
        #: Why the weights go back, until the new session has shown how far.
        self.rollback: Optional[str] = None
        #: Whether the session is about to be replaced. Its last step may be half applied.
        self.is_session_lost = False
        #: The runs that a new session lacks. None before the first session, and in a block.
        self._log: Optional[RunLog] = None
        self._lost: Optional[RunLog] = None
        self._failure: Optional[BaseException] = None
        self._furthest = -1
        self._is_pass_saved = False

    def rule_for(self, error: BaseException) -> Rule:
        return diagnose(Symptom.of(error, self.phase, self._run.outcome.steps_done > 0))

    def will_retry(self, error: BaseException) -> bool:
        return self.rule_for(error).verdict in self._retried

    def call(self, attempt: Callable[[], T]) -> T:
        """Calls ``attempt`` until it works. A bug, or the end of the input, comes through as it is."""
        run = self._run
        try:
            return self.retrier.call(attempt, self.phase, self._what, self._symptom)
        except Exception as error:
            rule = self.rule_for(error)
            is_explained = isinstance(error, ResilientTrainError) and not isinstance(error, NonFiniteError)
            if rule.verdict is Verdict.RESTART and not is_explained:
                how = "" if run.link.supervised else " Under `resilient-train run`, that is done for you."
                message = "Only a new process can go on.{} {}\n{}".format(how, rule.advice, describe_error(error))
                raise RestartRequiredError(message) from error
            if rule.advice and not isinstance(error, ResilientTrainError):
                if self.phase is Phase.CREATE:
                    message = "The session cannot be created, and another attempt would not help. {}\n{}"
                    raise ResilientTrainError(message.format(rule.advice, describe_error(error))) from error
                run.ledger.warn_once(rule.advice)
            raise

    @property
    def has_only_stepped(self) -> bool:
        """Since the last checkpoint."""
        return bool(self._log and self._log.has_only_stepped)

    def note_run(self, call: RunCall, plan: StepPlan) -> None:
        if self._log and self.phase is Phase.STEP:  # What the hooks do to a new session, they do to the next one too.
            self._log.add(call, plan)

    def note_checkpoint(self, step: int) -> None:
        """For one that a new session would restore."""
        if self._run.loop.is_alone and not self._run.is_block:
            self._log = RunLog(step)

    def step(self, session: Any, action: Callable[[], T], result_if_saved: Callable[[Any], T]) -> T:
        """One pass of the loop, with its hooks. In a new session, the runs that were lost are made first.

        ``result_if_saved`` gets the results of a step that was saved before its pass failed.
        """
        run, lost, self.phase = self._run, self._lost, Phase.STEP
        if lost and self._log:
            self._repeat(session, lost)
            if self._is_pass_saved:
                self._is_pass_saved = False
                return result_if_saved(run.steps.results)
        log, steps = self._log, run.outcome.steps_done
        length = len(log.entries or ()) if log else 0
        try:
            result = action()
        except Exception as error:
            self.is_session_lost = self.will_retry(error)
            if self.is_session_lost and self._log:
                self._is_pass_saved = self._log is not log and run.outcome.steps_done > steps
                self._is_pass_saved &= not run.loop.ends_by_global_step and self._log.step == run.outcome.step
                del (self._log.entries or [])[length if self._log is log else 0 :]
            raise
        if self.retrier.failures and not run.selector and (run.outcome.step or steps) > self._furthest + 1:
            self.retrier.reset_attempts()  # Without checkpoints, getting further than before is the progress.
        run.preemption.answer(session)
        run.saves.recovery.after_pass(session)
        return result

    def wait(self, secs: float) -> None:
        if self.rollback is None or not self._run.selector:  # Time does not cure a NaN, unless the chief has to act.
            with self._run.link.activity("waiting"):
                while secs > 0:
                    self._run.preemption.answer()
                    time.sleep(min(secs, 0.2))
                    secs -= 0.2

    def _repeat(self, session: Any, lost: RunLog) -> None:
        """The hooks and the script have seen these runs, and do not see them again."""
        assert self._log
        if not self._needs_repeat(lost):
            self._lost = None
            return
        self._permit(lost, can_repeat=lost.entries is not None and lost.step == self._log.step)
        if lost.step == self._log.step:
            results = self._run.steps.results
            try:
                for entry in lost.entries or ():
                    session.run(entry.fetches, entry.feeds)
            except Exception as error:
                self.is_session_lost = self.will_retry(error)
                raise
            self._run.steps.results = results
        self._lost = None

    def _needs_repeat(self, log: RunLog) -> bool:
        return not (self._run.loop.ends_by_global_step and log.has_only_stepped)

    def _permit(self, log: Optional[RunLog], can_repeat: bool) -> None:
        run, loop, error = self._run, self._run.loop, self._failure
        by_global_step = loop.ends_by_global_step or loop.has_last_step or not loop.is_alone
        refusal = may_roll_back(
            RollBackFacts(loop.restores, by_global_step, not log or log.has_only_stepped, can_repeat)
        )
        if refusal and error:
            refusal = refusal._replace(kind=RestartRequiredError) if run.link.supervised and loop.restores else refusal
            stop = refusal.error("{}\nTraining cannot go back to a checkpoint".format(describe_error(error, 600)))
            raise instead_of(stop, error) from error

    def _what(self) -> str:
        return self.phase.value + (" in evaluation" if self._run.mode == "eval" else "")

    def _symptom(self, error: BaseException) -> Symptom:
        """Whether a failed step is retried is decided here, before the attempt is counted."""
        symptom = Symptom.of(error, self.phase, self._run.outcome.steps_done > 0)
        if self.phase is Phase.STEP and diagnose(symptom).verdict in self._retried and error is not self._failure:
            self._failure, self._lost = error, self._lost or self._log
            self._permit(self._lost, can_repeat=bool(self._lost and self._lost.entries is not None))
        return symptom

    def _log_retry(self, attempt: Attempt) -> None:
        if attempt.rule.verdict is not Verdict.ROLL_BACK:  # A rollback is recorded when its target is known.
            self._run.ledger.record_retry(attempt, step=self._run.outcome.step)

    def _before_retry(self, attempt: Attempt) -> None:
        self._furthest = max(self._furthest, self._run.outcome.step or self._run.outcome.steps_done)
        if attempt.rule.verdict is Verdict.ROLL_BACK:
            self.rollback = describe_error(attempt.error)
