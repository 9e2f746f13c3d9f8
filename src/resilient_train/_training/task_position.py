"""The input's position of one worker or rank among several.

Such a task does not know when the checkpoints are taken. So it stores its position every few seconds, with the global
step, and goes on from the last one that the weights have trained on.
"""

import contextlib
import time
from typing import Any, Callable, Optional

from resilient_train._input.context import InputContext
from resilient_train._ledger import Ledger
from resilient_train._tf import tf
from resilient_train._training.input_position import MAX_POSITIONS, InputPosition
from resilient_train._training.position_files import PositionFiles

INTERVAL_SECS = 10.0


class TaskPosition(InputPosition):
    """``in_lockstep`` says that the task takes one batch for each global step."""

    def __init__(
        self, ledger: Ledger, max_secs: float, in_lockstep: bool, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__(ledger.model_dir or "", ledger, max_secs, clock)
        self._in_lockstep, self._is_replay_slow = in_lockstep, True
        self._due, self._gap = 0.0, 0

    def start_session(self, context: InputContext, step: int, fell_back: bool) -> None:
        self._files = PositionFiles(self._ledger.model_dir or "", self._ledger, self._ledger.role, MAX_POSITIONS)
        self._prepare(context, step, fell_back)
        known = max((each for each in self._by_step if each <= step), default=step)
        super().start_session(context, known, fell_back)
        self._due, self._gap = self._clock() + INTERVAL_SECS, (step - known) * self._in_lockstep
        self._by_step = {each: batches for each, batches in self._by_step.items() if each <= known}
        self._store(finished=False)

    def advance(self, session: Any, fetches: Any, poll: Callable[[], None]) -> None:
        """A rank whose input has a fixed order also passes over the batches since that position."""
        super().advance(session, fetches, poll)
        if self._gap and self._pipelines is not None:
            gap, self._gap, deadline = self._gap, 0, self._clock() + self._max_secs
            has_order = self._pipelines and all(each.outline.is_deterministic for each in self._pipelines)
            with contextlib.suppress(tf.errors.OutOfRangeError):
                while gap and has_order and self._clock() < deadline:
                    poll()
                    session.run(self._pulls_of(session.graph, fetches))
                    gap, self.taken = gap - 1, self.taken + 1
            self.is_exact &= not gap

    def saving(self, step: int) -> None:
        if self._context:  # Rank 0 saves once before the ranks have met.
            super().saving(step)

    def stepped(self, step: Optional[int]) -> None:
        if step is not None and self._clock() >= self._due:
            self.saving(step)
            self._due = self._clock() + INTERVAL_SECS

    def finish(self) -> None:
        if self._context:
            super().finish()
