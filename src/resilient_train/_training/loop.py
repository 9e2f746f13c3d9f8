"""All that differs between the kinds of training loop."""

from typing import Any, Callable, NamedTuple, Optional, Sequence


class Loop(NamedTuple):
    #: Whether TensorFlow runs the loop, up to a global step or the end of the input. If not, the script does.
    ends_by_global_step: bool = False
    #: Whether a new session can take the place of one that has failed.
    restores: bool = False
    #: Whether no other process trains the same weights.
    is_alone: bool = True
    #: Whether a hook ends it at a global step.
    has_last_step: bool = False
    #: The fetch that makes a run a step, even if that changes no weight.
    step_fetch: Any = None
    #: Those on which the loop stops if they are NaN.
    losses: Sequence[Any] = ()
    #: Saves the session at a step, among the loop's own periodic checkpoints.
    save: Optional[Callable[[Any, int], object]] = None
    #: Its ``CheckpointSaverHook``s.
    save_hooks: Sequence[Any] = ()
    #: Is called with a session before its first step.
    before_first_step: Callable[[Any], None] = lambda session: None
    #: Is called with a session and the plan of each run that is no step, after that run.
    after_other_run: Callable[[Any, Any], None] = lambda session, plan: None
