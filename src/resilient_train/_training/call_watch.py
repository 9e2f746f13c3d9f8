"""Watches an Estimator, Slim or ``MonitoredTrainingSession`` call for a run that goes nowhere."""

from typing import Any, Callable, List, Optional, Set

from resilient_train._errors import ResilientTrainError
from resilient_train._ledger.log import LOGGER
from resilient_train._text import printable
from resilient_train._training.run import Run
from resilient_train._training.session_state import SessionState

#: After these steps, a global step that no run writes is stuck. One that some run may write gets the second number.
_STUCK_STEPS, _UNMOVED_STEPS = 100, 10000
#: An evaluation without a number of steps is worth a warning after this many.
_LONG_EVALUATION_STEPS = 100000
#: Those that this process has used or spoken of.
_WARM_STARTS: Set[Optional[str]] = set()


class CallWatch:
    """It records where the weights came from, before the first step."""

    def __init__(self, run: Run) -> None:
        self._run = run
        #: The session's hooks that are not TensorFlow's own, any of which may end the call.
        self.own_hooks: List[Any] = []
        #: Says why the input never ends, or "" if it may.
        self.why_endless: Callable[[], str] = lambda: ""
        #: Is called before the first step of an evaluation that has no number of steps.
        self.check_ends: Optional[Callable[[Any], None]] = None
        #: The checkpoint that the call was told to warm-start from.
        self.warm_start: Optional[str] = None
        self._has_begun = False
        self._passes = 0

    def use_hooks(self, hooks: List[Any]) -> None:
        libraries = ("tensorflow", "tf_slim", "resilient_train")
        self.own_hooks = [
            hook
            for hook in hooks
            if not type(hook).__module__.startswith(libraries)
            or "after_run" in vars(hook)
            or "early_stopping" in type(hook).__module__
        ]

    def begin(self, session: Any) -> None:
        run, origins = self._run, SessionState.of(session).origins
        if self._has_begun:
            return
        self._has_begun, origin, selector = True, origins.origin(), run.selector
        if origin:
            is_own = bool(selector and selector.resume and origin.checkpoint and selector.owns(origin.checkpoint))
            origins.record(run.ledger, origin, run.mode, is_own or bool(run.saves.recovery.restored))
            if self.warm_start and is_own and not (run.link.relaunched or self.warm_start in _WARM_STARTS):
                LOGGER.info(
                    "The warm start from %s has no effect, since the model directory has a checkpoint. To start from "
                    "it, use an empty directory.",
                    printable(self.warm_start),
                )
            _WARM_STARTS.add(self.warm_start)
            if self.warm_start and not origin.checkpoint:
                run.ledger.warn_once(
                    "The warm start from {} has given no weight its value, so training begins with random ones. Check "
                    "vars_to_warm_start against the names of the variables.".format(printable(self.warm_start))
                )
        if self.check_ends:
            self.check_ends(session.graph)

    def after_pass(self, session: Any) -> None:
        """Of the loop, with its hooks."""
        run = self._run
        self._passes += 1
        if run.mode == "train" and self._passes in (_STUCK_STEPS, _UNMOVED_STEPS):
            self._check_global_step(session)
        elif self.check_ends and self._passes == _LONG_EVALUATION_STEPS:
            run.ledger.warn_once(
                "The evaluation has run {:,} steps, and has no number of steps to end at. If its input is endless, it "
                "never ends.".format(self._passes)
            )

    def _check_global_step(self, session: Any) -> None:
        run, outcome, state = self._run, self._run.outcome, SessionState.of(session)
        step = state.global_step(session)
        if outcome.target is None or step is None or step != outcome.start_step:
            return
        is_written = state.moves_global_step or state.sets_global_step  # As where gradients are accumulated.
        if is_written != (self._passes == _UNMOVED_STEPS):
            return
        message = (
            "The global step is still {:,} after {:,} runs of the train op, so step {:,} is never reached. Have the "
            "train op move it, as in optimizer.minimize(loss, global_step=tf.train.get_global_step()).".format(
                step, self._passes, outcome.target
            )
        )
        reason = "" if is_written or self.own_hooks or not run.selector else self.why_endless()
        if reason:
            raise ResilientTrainError("{} The input is endless ({}), so the run stops.".format(message, reason))
        run.ledger.warn_once(message)
