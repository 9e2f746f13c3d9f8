"""One protected call: its ledger, its attempts and its end."""

import contextlib
import time
from typing import Any, Callable, Optional, Tuple, TypeVar

from resilient_train._checkpoints import names
from resilient_train._checkpoints.save_restore import save_with_retries
from resilient_train._diagnosis import Phase, Rule, Symptom, Verdict, diagnose
from resilient_train._errors import ResilientTrainError, RestartRequiredError
from resilient_train._input.context import InputContext
from resilient_train._input.queue_pipeline import tag_queues
from resilient_train._ledger import Ledger
from resilient_train._policy import Policy
from resilient_train._retry import Attempt, Retrier
from resilient_train._supervisor import link
from resilient_train._text import describe_error
from resilient_train._tf import tf
from resilient_train._tf.attached import attach, attached, attached_or_new
from resilient_train._training.blame import Blamer, SessionSpent
from resilient_train._user_files import file_system

T = TypeVar("T")


class Run:
    """What evaluation and hand-written loops need. ``TrainingRun`` adds checkpoints to it."""

    activity = "evaluating"
    retried: Tuple[Verdict, ...] = (Verdict.RETRY,)

    def __init__(self, policy: Policy, ledger: Ledger, mode: str = "eval") -> None:
        self.policy = policy
        self.ledger = ledger
        self.mode = mode
        self.link = link.current()
        self.context: Optional[InputContext] = None
        #: None where no search is safe.
        self.blamer: Optional[Blamer] = None
        self.phase = Phase.CREATE
        #: The global step, as far as it is known, and the steps that this process has run.
        self.step: Optional[int] = None
        self.steps_done = 0
        #: Is called wherever the run can be left at a signal.
        self.poll: Callable[[], None] = lambda: None
        #: Whether a new session can go on from where a failed one was. If not, only its creation is retried.
        self.repeats_steps = True
        self.retrier = Retrier(policy, self._log_retry, self._wait, self.retried, self._before_retry)

    @staticmethod
    def of(graph: Any) -> Optional["Run"]:
        return attached(graph, Run)

    def attach(self, graph: Any) -> None:
        attach(graph, Run, self)
        self._graph = graph
        context = self.context = attached_or_new(graph, InputContext)
        context.join_run(self.ledger, self.policy, self.mode)
        context.before_runner = self.before_runner
        self.blamer = Blamer(context) if self.owns_its_variables() else None

    def owns_its_variables(self) -> bool:
        """Whether a session can be used for a search, and then be thrown away."""
        return self.repeats_steps

    def follows_examples(self) -> bool:
        return self.blamer is not None

    def before_runner(self, session: Any) -> None:
        """Is called before each queue runner of a session starts."""

    def detach(self, graph: Any) -> None:
        if self.of(graph) is self:
            assert self.context
            self.context.before_runner = lambda session: None
            for pipeline in self.context.pipelines:
                if pipeline.is_queued:
                    pipeline.start_session()
            attach(graph, Run, None)

    def rule_for(self, error: BaseException) -> Rule:
        return diagnose(self._symptom(error))

    def will_retry(self, error: BaseException) -> bool:
        return isinstance(error, SessionSpent) or self.rule_for(error).verdict in self.retried

    def recover(self, attempt: Callable[[], T]) -> T:
        """Calls ``attempt`` until it works. A bug, or the end of the input, comes through as it is."""

        def in_fresh_session() -> T:
            while True:
                with contextlib.suppress(SessionSpent):
                    return attempt()

        try:
            return self.retrier.call(in_fresh_session, self.phase, self._what, self._symptom)
        except Exception as error:
            rule = self.rule_for(error)
            if rule.verdict is Verdict.RESTART:
                how = "" if self.link.supervised else " Under `resilient-train run`, that is done for you."
                raise RestartRequiredError(
                    "Only a new process can go on.{} {}\n{}".format(how, rule.advice, describe_error(error))
                ) from error
            if rule.advice and not isinstance(error, ResilientTrainError):
                if self.phase is Phase.CREATE:
                    message = "The session cannot be created, and another attempt would not help. {}\n{}"
                    raise ResilientTrainError(message.format(rule.advice, describe_error(error))) from error
                self.ledger.warn_once(rule.advice)
            raise

    def session_ready(self, session: Any) -> None:
        """Is called with each new session, before the user's hooks are."""

    def before_session(self) -> None:
        """Is called before each attempt to create a session."""
        if self.context and self.follows_examples():
            tag_queues(self.context, self._graph)
        for pipeline in self.context.pipelines if self.context else ():
            pipeline.start_session()

    def has_other_checkpoint(self, failed_path: str) -> bool:
        return False

    def run_step(self, session: Any, fetches: Any, action: Callable[[], T]) -> T:
        self.phase = Phase.STEP
        self.poll()
        result = self.with_blame(session, fetches, action)
        self.steps_done += 1
        return result

    def with_blame(self, session: Any, fetches: Any, action: Callable[[], T]) -> T:
        """Runs a step. If one example makes it fail, that is left out, and the session is given up."""
        try:
            return self.with_real_error(action)
        except Exception as error:
            if self.blamer and self.repeats_steps and isinstance(error, tf.errors.InvalidArgumentError):
                if self.rule_for(error).verdict is Verdict.STOP and self.blamer.after_error(
                    session, fetches, self.step
                ):
                    self.on_blame()
                    raise SessionSpent() from error
            raise

    def on_blame(self) -> None:
        """Is called when a search has found an example."""

    def with_real_error(self, action: Callable[[], T]) -> T:
        with self.context.real_errors() if self.context else contextlib.ExitStack():
            return action()

    def save_with_retries(
        self, save: Callable[[], Optional[str]], saver: Any, path: str, keeps_last_good: bool
    ) -> Optional[str]:
        with self.link.activity("saving"):
            retrier = Retrier(self.policy, self.ledger.record_retry, self._wait)
            return save_with_retries(save, saver, path, retrier, self.ledger, keeps_last_good)

    def report_checkpoint(self, prefix: str, step: int) -> None:
        """Tells the supervisor of a good checkpoint."""
        if self.link.supervised:
            self.link.checkpoint(prefix, step, names.files_of(file_system(prefix), prefix))

    def _what(self) -> str:
        return self.phase.value + (" in evaluation" if self.mode == "eval" else "")

    def _symptom(self, error: BaseException) -> Symptom:
        symptom = Symptom.of(error, self.phase, self.steps_done > 0)
        if self.repeats_steps or self.phase is Phase.CREATE or diagnose(symptom).verdict not in self.retried:
            return symptom
        return Symptom(self.phase)

    def _log_retry(self, attempt: Attempt) -> None:
        self.ledger.record_retry(attempt, step=self.step)

    def _before_retry(self, attempt: Attempt) -> None:
        """Gets ready for the next attempt."""

    def _wait(self, secs: float) -> None:
        with self.link.activity("waiting"):
            while secs > 0:
                self.poll()
                time.sleep(min(secs, 0.2))
                secs -= 0.2
