"""What is known of one session: its steps, and the origin and the state of its weights."""

import contextlib
import threading
from typing import Any, Dict, Iterator, Optional, Set

from resilient_train._checkpoints.weights import LiveWeights
from resilient_train._errors import NonFiniteError
from resilient_train._text import listed
from resilient_train._tf import sessions, tf
from resilient_train._tf.attached import attached, attached_or_new
from resilient_train._tf.effects import Effects, Variables
from resilient_train._training.origins import WeightOrigins

#: A save on another thread waits this long for the step in progress, which may be waiting for that thread.
_STEP_WAIT_SECS = 10


class StepLock:
    """Steps may run beside each other, and a save goes between them."""

    def __init__(self) -> None:
        self._turn = threading.Condition()
        self._stepping = self._saving = 0
        #: Goes up whenever a run that writes begins beside another.
        self.overlaps = 0

    def __enter__(self) -> None:
        with self._turn:
            if self._saving:
                self._turn.wait_for(lambda: not self._saving)
            self._stepping += 1
            self.overlaps += self._stepping > 1

    def __exit__(self, *error: Any) -> None:
        with self._turn:
            self._stepping -= 1
            self._turn.notify_all()

    @contextlib.contextmanager
    def between_steps(self) -> Iterator[bool]:
        """Gives whether no step is running."""
        with self._turn:
            self._saving += 1
        try:
            with self._turn:
                is_still = self._turn.wait_for(lambda: not self._stepping, _STEP_WAIT_SECS)
            yield is_still
        finally:
            with self._turn:
                self._saving -= 1
                self._turn.notify_all()


class SessionState:
    def __init__(self, graph: Any) -> None:
        self.variables = Variables.of(graph)
        self.origins = WeightOrigins(self.variables)
        self.lock = StepLock()
        self.steps = self.steps_unsaved = 0
        self.has_begun = self.sets_global_step = False
        #: Whether a batch has been filled up from the next, so that batches are no longer as the input makes them.
        self.has_moved_rows = False
        #: By the global step if steps move that, and else by their number.
        self.step = 0
        #: Whether its weights have been replaced since its last step, as by their moving averages.
        self.is_replaced = False
        #: The error of a step that was not applied. The script has seen its NaN, and may yet restore by itself.
        self.pending_error: Optional[BaseException] = None
        #: The variables whose copies are current, and for each input the rows that wait for a batch.
        self.copied: Set[Any] = set()
        self.waiting: Dict[Any, Any] = {}
        self._updated: Set[str] = set()
        self._live: Optional[LiveWeights] = None

    @classmethod
    def of(cls, session: Any) -> "SessionState":
        return attached(session, cls) or attached_or_new(session, cls, lambda: cls(session.graph))

    def global_step(self, session: Any) -> Optional[int]:
        self.variables.refresh()
        name = self.variables.global_step
        with sessions.unobserved(), contextlib.suppress(tf.errors.FailedPreconditionError, TypeError, ValueError):
            return None if name is None else int(session.run(self.variables.all[name]))
        return None

    @property
    def moves_global_step(self) -> bool:
        return self.variables.global_step in self._updated

    @property
    def updated_weights(self) -> Set[str]:
        return self._updated & self.variables.weights.keys()

    def count(self, effects: Effects) -> None:
        """After a step."""
        if not effects.updated <= self._updated:
            self._updated, self._live = self._updated | effects.updated, None
        self.steps += 1
        self.steps_unsaved += 1
        self.step += self.variables.global_step in effects.updated or not self.moves_global_step
        self.is_replaced = False

    def note(self, effects: Effects, feeds: Any) -> None:
        """After a run that is no step."""
        self.origins.note(effects, feeds)
        written = {each.variable for each in effects.assigned} | effects.updated
        self.sets_global_step |= bool(self.steps) and self.variables.global_step in written
        replaced = [each for each in effects.assigned if each.variable in self.variables.weights]
        if any(each.variable in self._updated for each in replaced) or (replaced and not self.steps):
            self.is_replaced, self.pending_error = bool(self.steps), None
            if any(each.checkpoint is not None or each.is_initializer for each in replaced):
                self.steps_unsaved = 0

    def check_weights(self, session: Any, only_updated: bool) -> None:
        if only_updated and not self._updated:
            return
        self._live = self._live or LiveWeights(session.graph, self._updated if only_updated else None)
        with sessions.unobserved(), contextlib.suppress(tf.errors.FailedPreconditionError):  # Only a branch sets it.
            names = self._live.non_finite(session)
            if names:
                raise NonFiniteError("The weights hold NaN or infinity, so they are not saved: " + listed(names))
