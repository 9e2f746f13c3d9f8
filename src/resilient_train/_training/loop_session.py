"""What is known of one session of a hand-written loop: its steps, and whether its weights are finite."""

import contextlib
import threading
from typing import Any, Iterator, List, Optional, Set

from resilient_train._checkpoints.weights import LiveWeights, is_finite
from resilient_train._ledger import content_key
from resilient_train._tf import tf
from resilient_train._tf.effects import Effects, leaves
from resilient_train._training.origins import WeightOrigins, variables_of

#: After a number that was not finite beside weights that were, as under loss scaling, such numbers are passed over.
_STEPS_BETWEEN_LOOKS = 100
#: A save on another thread waits this long for the step in progress, which may be waiting for that thread.
_STEP_WAIT_SECS = 10
#: A global step is stuck once this many steps have each seen it read, and nothing has written it.
_STUCK_STEPS = 1000


class LoopSession:
    """A step is a run that updates a trainable variable or the global step."""

    def __init__(self, graph: Any) -> None:
        self.variables = variables_of(graph)
        self.origins = WeightOrigins(self.variables)
        self.steps = self.steps_unsaved = 0
        #: The step that the weights were at before this session trained them.
        self.base = 0
        #: Whether it began with a checkpoint that an earlier launch saved.
        self.has_resumed = False
        self.has_begun = False
        #: Whether its weights have been replaced since its last step, as by their moving averages.
        self.is_replaced = False
        #: The weights that runs have read without training.
        self.read: Set[str] = set()
        #: The weights that were last found not to be finite.
        self.poisoned: List[str] = []
        self._first_global_step = self._global_steps = 0
        self._updated: Set[str] = set()
        self._live: Optional[LiveWeights] = None
        self._checked_at = self._next_look = 0
        self._turn = threading.Condition()
        self._stepping = self._saving = 0
        self._stuck_steps = self._read_at = 0
        self._moves_global_step = False

    @property
    def step(self) -> int:
        """By the global step if the loop moves that, and else by its runs."""
        return self.base + (self._global_steps or self.steps)

    @property
    def model(self) -> str:
        return content_key(repr(sorted(self.variables.weights.items())).encode())

    def begin(self, session: Any, base: Optional[int]) -> None:
        self._first_global_step = self.global_step(session) or 0
        self.base = self._first_global_step if base is None else base

    def global_step(self, session: Any) -> Optional[int]:
        name = self.variables.global_step
        with contextlib.suppress(tf.errors.FailedPreconditionError, TypeError, ValueError):
            return None if name is None else int(session.run(self.variables.all[name]))
        return None

    def correct_step(self, session: Any) -> None:
        """A run may add more or less than 1 to the global step."""
        if self._global_steps:
            self._global_steps = max(1, (self.global_step(session) or 0) - self._first_global_step)

    def count(self, effects: Effects) -> None:
        self.steps += 1
        self.steps_unsaved += 1
        self._global_steps += self.variables.global_step in effects.updated
        self.is_replaced = False
        if not effects.updated <= self._updated:
            self._updated, self._live = self._updated | effects.updated, None

    def finds_global_step_stuck(self, effects: Effects) -> bool:
        """For each run. It is true once. A global step that the loop never uses is no fault."""
        name = self.variables.global_step
        if self._moves_global_step or not self.steps:
            return False
        self._moves_global_step = name in effects.updated or any(each.variable == name for each in effects.assigned)
        if self._moves_global_step or name not in effects.read or self._read_at == self.steps:
            return False
        self._stuck_steps, self._read_at = self._stuck_steps + 1, self.steps
        return self._stuck_steps == _STUCK_STEPS

    def note(self, effects: Effects, feed_dict: Any) -> None:
        """After a run that is no step."""
        replaced = [each for each in effects.assigned if each.variable in self.variables.weights]
        self.origins.note(effects, feed_dict)
        if not effects.assigned:
            self.read |= effects.read
        elif any(each.variable in self._updated for each in replaced):
            self.is_replaced, self.poisoned, self._checked_at = True, [], -1
            if any(each.checkpoint is not None or each.is_initializer for each in replaced):
                self.steps_unsaved = 0

    def looks_odd(self, result: Any) -> bool:
        """A fetched number that is not finite is a reason to look at the weights."""
        if self.steps < self._next_look:
            return False
        values = (value for value in leaves(result) if getattr(value, "shape", None) == ())
        if all(map(is_finite, values)):
            return False
        self._next_look = self.steps + _STEPS_BETWEEN_LOOKS
        return True

    def check(self, session: Any) -> List[str]:
        """The names of the weights that are not finite, among those that steps have updated."""
        if self._updated and self._checked_at != self.steps:
            self._live = self._live or LiveWeights(session.graph, self._updated)
            with contextlib.suppress(tf.errors.FailedPreconditionError):  # One that only a branch updates.
                self.poisoned, self._checked_at = self._live.poisoned(session), self.steps
            self._next_look *= not self.poisoned
        return self.poisoned

    @contextlib.contextmanager
    def in_step(self) -> Iterator[None]:
        with self._turn:
            self._turn.wait_for(lambda: not self._saving)
            self._stepping += 1
        try:
            yield
        finally:
            with self._turn:
                self._stepping -= 1
                self._turn.notify_all()

    @contextlib.contextmanager
    def between_steps(self) -> Iterator[None]:
        """Keeps other threads from stepping, so that what is saved is what was checked."""
        with self._turn:
            self._saving += 1
        try:
            with self._turn:
                self._turn.wait_for(lambda: not self._stepping, _STEP_WAIT_SECS)
            yield
        finally:
            with self._turn:
                self._saving -= 1
                self._turn.notify_all()
