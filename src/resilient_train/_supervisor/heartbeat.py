"""Counters in shared memory that the child writes, and the watchdog that tells a stall from them."""

import collections
import math
import mmap
import threading
from typing import Deque, Dict, List, NamedTuple, Optional

STEPS, STEP, STRETCH, STEP_DUE, WARM, DUMPS_WANTED = range(6)
_BYTES = 6 * 8


class HeartbeatSample(NamedTuple):
    #: The steps that this launch has completed.
    steps: int = 0
    #: The global step, where known.
    step: Optional[int] = None
    #: Changes whenever the time without a step is to be counted afresh.
    stretch: int = 0
    #: Whether a step is due.
    step_due: bool = False
    #: Whether the session has completed a step.
    warm: bool = False


class Heartbeat:
    def __init__(self, path: str, create: bool = False) -> None:
        with open(path, "w+b" if create else "r+b") as file:
            if create:
                file.write(bytes(_BYTES))
                file.flush()
            self._memory = mmap.mmap(file.fileno(), _BYTES)
        self.cells = memoryview(self._memory).cast("q")
        if create:
            self.cells[STEP] = -1

    def read(self) -> HeartbeatSample:
        steps, step, stretch, step_due, warm, _ = self.cells.tolist()
        return HeartbeatSample(steps, step if step >= 0 else None, stretch, bool(step_due), bool(warm))

    def close(self) -> None:
        self.cells.release()
        self._memory.close()


class Activities:
    """Keeps what each thread is doing, and shows in the heartbeat whether a step is due."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._cells = heartbeat.cells
        self._lock = threading.RLock()  # A signal handler may start a save.
        self._stacks: Dict[int, List[str]] = {}

    def cool(self) -> None:
        """Makes the next step a first step."""
        self._cells[WARM] = 0
        self._cells[STRETCH] += 1

    def push(self, name: str) -> int:
        thread = threading.get_ident()
        with self._lock:
            first = not any("training" in stack for stack in self._stacks.values())
            stack = self._stacks.setdefault(thread, [])
            if name == "starting" and (first or "training" in stack):
                self.cool()
            elif name == "training" and first:
                self._cells[STRETCH] += 1
            stack.append(name)
            self._publish()
        return thread

    def pop(self, thread: int, name: str) -> None:
        with self._lock:
            stack = self._stacks[thread]
            del stack[len(stack) - 1 - stack[::-1].index(name)]  # Hooks need not end in the order they began.
            if not stack:
                del self._stacks[thread]
            self._publish()

    def _publish(self) -> None:
        innermost = [stack[-1] for stack in self._stacks.values() if stack]
        self._cells[STEP_DUE] = "training" in innermost and "saving" not in innermost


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
        self._last, self._looked_at = HeartbeatSample(), now
        self._stalled_secs, self._warned = 0.0, False

    def look(self, sample: HeartbeatSample, now: float) -> Optional[Stall]:
        """Returns a stall once when it is worth a warning, and again when it has become a hang."""
        last, gap = self._last, min(now - self._looked_at, _MAX_GAP_SECS)
        self._last, self._looked_at = sample, now
        if (sample.steps, sample.stretch) != (last.steps, last.stretch):
            if last.warm and sample.steps != last.steps:
                self._step_secs.append(self._stalled_secs)
            self._stalled_secs, self._warned = 0.0, False
            return None
        if not (sample.step_due and last.step_due):
            return None  # The count pauses. Were it to start anew, saves on a timer would hide every hang.
        self._stalled_secs += gap
        factor = 1 if sample.warm else self._first_step_factor
        if self._stalled_secs >= self._timeout_secs * factor:
            if not sample.warm:
                self._first_step_factor *= 2  # It may only have been slow.
            return Stall(self._stalled_secs, True, not sample.warm)
        limit = max(MIN_WARNING_SECS * factor, STALL_FACTOR * max(self._step_secs, default=0.0))
        if self._stalled_secs >= limit and not self._warned:
            self._warned = True
            return Stall(self._stalled_secs, False, not sample.warm)
        return None
