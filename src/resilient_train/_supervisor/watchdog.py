"""Judges from the pulse whether training has stalled."""

import collections
import math
from typing import Deque, NamedTuple, Optional

from resilient_train._supervisor.pulse import Reading

MIN_WARNING_SECS = 60.0
#: A stall is this many times the longest of the recent steps.
STALL_FACTOR = 10
#: A session's first step fills buffers and tunes kernels, so it gets this many times as long as the others.
FIRST_STEP_FACTOR = 10
#: A longer gap between two looks means that the whole job was suspended.
_MAX_GAP_SECS = 2.0


class Stall(NamedTuple):
    secs: float
    #: Whether the child is to be ended.
    is_hang: bool
    is_first_step: bool

    def describe(self, step: Optional[int]) -> str:
        what = "The first step has not ended in" if self.is_first_step else "No step has ended for"
        return "{} {:,.1f} s{}.".format(what, self.secs, "" if step is None else ", at step {:,}".format(step))


class Watchdog:
    """Counts the time in which a step is due and none ends. One watchdog serves all launches of a run."""

    def __init__(self, timeout_secs: Optional[float]) -> None:
        self._timeout_secs = timeout_secs or math.inf
        self._first_step_factor = FIRST_STEP_FACTOR
        self._step_secs: Deque[float] = collections.deque(maxlen=200)
        self.start(0.0)

    def start(self, now: float) -> None:
        self._last, self._looked_at = Reading(), now
        self._stalled_secs, self._warned = 0.0, False

    def look(self, reading: Reading, now: float) -> Optional[Stall]:
        """Returns a stall once when it is worth a warning, and again when it has become a hang."""
        last, gap = self._last, min(now - self._looked_at, _MAX_GAP_SECS)
        self._last, self._looked_at = reading, now
        if (reading.steps, reading.stretch) != (last.steps, last.stretch):
            if last.warm and reading.steps != last.steps:
                self._step_secs.append(self._stalled_secs)
            self._stalled_secs, self._warned = 0.0, False
            return None
        if not (reading.judged and last.judged):
            return None  # The count pauses. Were it to start anew, saves on a timer would hide every hang.
        self._stalled_secs += gap
        factor = 1 if reading.warm else self._first_step_factor
        if self._stalled_secs >= self._timeout_secs * factor:
            if not reading.warm:
                self._first_step_factor *= 2  # It may only have been slow.
            return Stall(self._stalled_secs, True, not reading.warm)
        limit = max(MIN_WARNING_SECS * factor, STALL_FACTOR * max(self._step_secs, default=0.0))
        if self._stalled_secs >= limit and not self._warned:
            self._warned = True
            return Stall(self._stalled_secs, False, not reading.warm)
        return None
