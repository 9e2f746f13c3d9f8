"""The one retry loop."""

import random
import time
from typing import Any, Callable, NamedTuple, Optional, Tuple, TypeVar, Union

import tenacity

from resilient_train._diagnosis import Phase, Rule, Symptom, Verdict, diagnose
from resilient_train._errors import RetriesExhaustedError
from resilient_train._policy import Policy
from resilient_train._text import counted, describe_error

T = TypeVar("T")

#: Its own generator, since a draw from the global one would change the user's seeded run.
_JITTER = random.Random()


class Attempt(NamedTuple):
    """One that has failed, and is about to be followed by another."""

    error: BaseException
    rule: Rule
    #: What was being done, as in "reading train.record".
    what: str
    #: From 1, since the last progress.
    number: int
    wait_secs: float


def failing_first(error: Exception, action: Callable[[], T]) -> Callable[[], T]:
    """Makes a failure that has happened already the first attempt at ``action``."""
    pending = [error]

    def attempt() -> T:
        if pending:
            raise pending.pop()
        return action()

    return attempt


class Retrier:
    """Calls a function until it works, a fault is not worth retrying, or the attempts run out.

    Attempts are counted across calls, until ``reset_attempts`` reports progress.

    Args:
        policy: Gives the number of attempts and the backoff.
        log: Records each failed attempt, and decides nothing.
        sleep: Waits for a number of seconds.
        verdicts: The verdicts that are answered with another attempt.
        before_retry: Acts on a failed attempt, before the wait.
        is_first_at_once: Says of a first failure whether to go on without a wait.
    """

    def __init__(
        self,
        policy: Policy,
        log: Callable[[Attempt], object],
        sleep: Callable[[float], None] = time.sleep,
        verdicts: Tuple[Verdict, ...] = (Verdict.RETRY,),
        before_retry: Callable[[Attempt], object] = lambda attempt: None,
        is_first_at_once: Callable[[Rule], bool] = lambda rule: False,
    ) -> None:
        self._is_first_at_once = is_first_at_once
        self._policy = policy
        self._log, self._before_retry = log, before_retry
        self._sleep = sleep
        self._verdicts = verdicts
        self.failures = 0

    def reset_attempts(self) -> None:
        self.failures = 0

    def call(
        self,
        action: Callable[[], T],
        phase: Phase,
        what: Union[str, Callable[[], str]] = "",
        symptom: Optional[Callable[[BaseException], Symptom]] = None,
    ) -> T:
        """Returns the result of ``action``. An error that is not retried comes through as it is.

        Args:
            action: One attempt.
            phase: What the action does, for the diagnosis.
            what: The same in words, as in "reading train.record", or a function that gives them.
            symptom: Describes an error, where there is more to say than its phase.
        """
        try:
            return action()  # Most calls end here, and each training step is one, so tenacity is set up only after.
        except Exception as error:
            attempt = failing_first(error, action)

        def doing() -> str:
            return (what() if callable(what) else what) or phase.value

        def rule_for(error: BaseException) -> Rule:
            return diagnose(symptom(error) if symptom else Symptom.of(error, phase))

        def before_sleep(retry_state: Any) -> None:
            error = retry_state.outcome.exception()
            failed = Attempt(error, rule_for(error), doing(), self.failures, retry_state.next_action.sleep)
            self._log(failed)
            self._before_retry(failed)

        def give_up(retry_state: Any) -> None:
            error = retry_state.outcome.exception()
            raise RetriesExhaustedError(
                "Gave up {} after {} without progress. The last error was {}\n{} "
                "To try for longer, raise Policy.max_attempts.".format(
                    doing(),
                    counted(self.failures, "attempt"),
                    describe_error(error),
                    rule_for(error).advice,
                )
            ) from error

        retrying: Any = tenacity.Retrying
        return retrying(  # Before 8.2, tenacity passes retry_state by name.
            retry=tenacity.retry_if_exception(lambda error: self._spend(rule_for(error))),
            stop=lambda retry_state: self.failures >= self._policy.max_attempts,
            wait=lambda retry_state: self._backoff_secs(rule_for(retry_state.outcome.exception())),
            sleep=self._sleep,
            before_sleep=before_sleep,
            retry_error_callback=give_up,
        )(attempt)

    def _spend(self, rule: Rule) -> bool:
        wanted = rule.verdict in self._verdicts
        self.failures += wanted
        return wanted

    def _backoff_secs(self, rule: Rule) -> float:
        if self.failures == 1 and self._is_first_at_once(rule):
            return 0.0
        doubled = self._policy.backoff_secs * 2.0 ** min(self.failures - 1, 64)
        return min(doubled, self._policy.max_backoff_secs) * _JITTER.uniform(0.75, 1)
