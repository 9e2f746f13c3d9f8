"""Watches the sessions of an Estimator, Slim or ``MonitoredTrainingSession`` call for a run that goes nowhere."""

from typing import Any, Callable, List, Optional, TypeVar

from resilient_train._diagnosis import Phase
from resilient_train._errors import ResilientTrainError
from resilient_train._text import printable
from resilient_train._tf.attached import attached_or_new
from resilient_train._training.origins import WeightOrigins, variables_of
from resilient_train._training.ranks import RankRun
from resilient_train._training.run import Run
from resilient_train._training.training_run import TrainingRun

T = TypeVar("T")

#: After these steps, a global step that no run writes is stuck. One that some run may write gets the second number.
_STUCK_STEPS, _UNMOVED_STEPS = 100, 10000
#: An evaluation without a number of steps is worth a warning after this many.
_LONG_EVALUATION_STEPS = 100000


class CallWatch:
    """One for each graph of a call. It records where the weights came from, before the first step."""

    def __init__(self) -> None:
        #: The session's hooks that are not TensorFlow's own, any of which may end the call.
        self.own_hooks: List[Any] = []
        #: Says why the input never ends, or "" if it may.
        self.why_endless: Callable[[], str] = lambda: ""
        #: Is called before the first step of an evaluation that has no number of steps.
        self.check_ends: Optional[Callable[[Any], None]] = None
        #: The checkpoint that the call was told to warm-start from.
        self.warm_start: Optional[str] = None
        self._has_begun = self._is_done = self._writes_step = False
        self._next_look = _STUCK_STEPS

    @staticmethod
    def of(graph: Any) -> "CallWatch":
        return attached_or_new(graph, CallWatch)

    def use_hooks(self, hooks: List[Any]) -> None:
        libraries = ("tensorflow", "tf_slim", "resilient_train")
        self.own_hooks = [
            hook
            for hook in hooks
            if not type(hook).__module__.startswith(libraries)
            or "after_run" in vars(hook)
            or "early_stopping" in type(hook).__module__
        ]

    def run_session(self, run: Run, session: Any, fetches: Any, feed_dict: Any, action: Callable[[], T]) -> T:
        if self._is_done:
            return action()
        variables = variables_of(session.graph)
        origins = attached_or_new(session, WeightOrigins, lambda: WeightOrigins(variables))
        if run.phase is Phase.STEP and not self._has_begun:
            self._has_begun = True
            self._begin(run, session, origins)
        if self._has_begun and not isinstance(run, TrainingRun):
            self._mind_evaluation(run)
            return action()
        effects = variables.effects(fetches)
        self._writes_step |= variables.global_step in effects.updated
        self._writes_step |= self._has_begun and any(
            each.variable == variables.global_step for each in effects.assigned
        )
        if isinstance(run, TrainingRun) and run.steps_done >= self._next_look:
            self._mind_global_step(run, session)
        result = action()
        origins.note(effects, feed_dict)
        return result

    def _begin(self, run: Run, session: Any, origins: WeightOrigins) -> None:
        origin = origins.origin()
        selector = run.selector if isinstance(run, TrainingRun) else None
        if origin and not (isinstance(run, RankRun) and run.rank):  # Its weights are those of rank 0.
            is_own = bool(selector and selector.resume and origin.checkpoint and selector.owns(origin.checkpoint))
            origins.record(run.ledger, origin, run.mode, is_own)
            if self.warm_start and not origin.checkpoint:
                run.ledger.warn_once(
                    "The warm start from {} has given no weight its value, so training begins with random ones. Check "
                    "vars_to_warm_start against the names of the variables.".format(printable(self.warm_start))
                )
        if self.check_ends:
            self.check_ends(session.graph)

    def _mind_evaluation(self, run: Run) -> None:
        self._is_done = not self.check_ends or run.steps_done >= _LONG_EVALUATION_STEPS
        if self.check_ends and self._is_done:
            run.ledger.warn_once(
                "The evaluation has run {:,} steps, and has no number of steps to end at. If its input is endless, it "
                "never ends.".format(run.steps_done)
            )

    def _mind_global_step(self, run: TrainingRun, session: Any) -> None:
        self._is_done = True  # The run that reads the step comes through here too.
        if run.target is None or run.global_step is None or run.start_step is None:
            return
        step = int(session.run(run.global_step))
        if step != run.start_step:
            return
        if self._writes_step and run.steps_done < _UNMOVED_STEPS:  # As where gradients are accumulated.
            self._is_done, self._next_look = False, _UNMOVED_STEPS
            return
        message = (
            "The global step is still {:,} after {:,} runs of the train op, so step {:,} is never reached. Have the "
            "train op move it, as in optimizer.minimize(loss, global_step=tf.train.get_global_step()).".format(
                step, run.steps_done, run.target
            )
        )
        reason = "" if self._writes_step or self.own_hooks or not run.selector else self.why_endless()
        if reason:
            raise ResilientTrainError("{} The input is endless ({}), so the run stops.".format(message, reason))
        run.ledger.warn_once(message)
