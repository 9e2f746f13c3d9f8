"""Counters in shared memory that the child writes, and the watchdog that tells a stall from them."""

import collections
import math
import mmap
import threading
from typing import Deque, Dict, List, NamedTuple, Optional

STEPS, STEP, STRETCH, PLACE, WARM, RUNS, BUSY_TICKS, AWAITS_THREAD, MAY_END, IDLE_TICKS, DUMPS_WANTED = range(11)
_BYTES = 11 * 8

#: The places that are watched, by activity. "" is the script's own code between two steps.
_PLACES = {
    "training": "in a step",
    "saving": "in a save or an export",
    "starting": "while it creates a session or restores",
    "replaying": "while it brings the input to its position",
    "evaluating": "in a session run that does not train",
    "": "in the script's own code",
}
_NAMES = [None, *_PLACES]
#: The interval at which the child looks at its use of the processor.
TICK_SECS = 0.5


class HeartbeatSample(NamedTuple):
    #: The steps that this launch has completed.
    steps: int = 0
    #: The global step, where known.
    step: Optional[int] = None
    #: Changes whenever the time without a step is to be counted afresh.
    stretch: int = 0
    #: The activity, or None for one that is not watched.
    place: Optional[str] = None
    #: Whether the session has completed a step.
    warm: bool = False
    #: The session runs that the main thread, or one that trains, has completed.
    runs: int = 0
    #: The intervals in which the process or its children have computed.
    busy_ticks: int = 0
    #: Whether the main thread waits for another thread or process.
    awaits_thread: bool = False
    #: The intervals in a row without computing, in a step after which a relaunch would go on exactly.
    idle_ticks: int = 0

    @property
    def step_due(self) -> bool:
        return self.place == "training"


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
        steps, step, stretch, place, warm, runs, busy_ticks, awaits_thread, _, idle_ticks, _ = self.cells.tolist()
        known_step = step if step >= 0 else None
        return HeartbeatSample(
            steps, known_step, stretch, _NAMES[place], bool(warm), runs, busy_ticks, bool(awaits_thread), idle_ticks
        )

    def close(self) -> None:
        self.cells.release()
        self._memory.close()


class Activities:
    """Keeps what each thread is doing, and shows in the heartbeat where the process is."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._cells = heartbeat.cells
        self._lock = threading.RLock()  # A signal handler may start a save.
        self._stacks: Dict[int, List[str]] = {}
        self._main = threading.main_thread().ident
        self._is_in_loop = False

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
            self._is_in_loop |= name == "training"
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

    def ran(self) -> None:
        """A session run has ended. One on a thread for summaries or input says nothing of the loop."""
        thread = threading.get_ident()
        stack = self._stacks.get(thread, ())
        if thread == self._main or "training" in stack or "evaluating" in stack:
            self._cells[RUNS] += 1

    def watch_own_code(self, is_in_loop: bool) -> None:
        with self._lock:
            self._is_in_loop = is_in_loop
            self._publish()

    def _publish(self) -> None:
        innermost = [stack[-1] for stack in self._stacks.values() if stack]
        place = next(
            (name for name in ("saving", "training", "starting", "replaying", "evaluating") if name in innermost), None
        )
        self._cells[PLACE] = _NAMES.index("" if self._is_in_loop and not innermost else place)


MIN_WARNING_SECS = 60.0
#: A stall is this many times the longest of the recent steps.
STALL_FACTOR = 10
#: Without a timeout, an idle step is a hang after this long, if it is also a stall beside every step before it.
MIN_HANG_SECS = 120.0
#: A session's first step fills buffers and tunes kernels, so it gets this many times as long as the others. So does
#: all that is no step.
FIRST_STEP_FACTOR = 10
#: A longer gap between two looks means that the whole job was suspended.
_MAX_GAP_SECS = 2.0
#: A second of computing makes up for this many idle ones. The threads beside a hung loop do less than that.
_BUSY_WEIGHT = 10
#: A loop that takes this many steps after a thread's death did not depend on it.
_STEPS_PAST_A_THREAD = 1000


class Stall(NamedTuple):
    secs: float
    #: Whether the child is to be ended.
    is_hang: bool
    #: A sentence without its end, with a field for the time.
    what: str
    cause: str = ""

    def describe(self, step: Optional[int]) -> str:
        at = "" if step is None else ", at step {:,}".format(step)
        return "{}{}. {}".format(self.what.format("{:,.1f} s".format(self.secs)), at, self.cause).strip()


class Watchdog:
    """Counts the time in which a step is due and none ends, and elsewhere the time in which nothing is computed.

    One watchdog serves all launches of a run.
    """

    def __init__(self, timeout_secs: Optional[float]) -> None:
        self._timeout_secs = timeout_secs or math.inf
        self._min_hang_secs = MIN_HANG_SECS if timeout_secs is None else math.inf
        self._long_factor = FIRST_STEP_FACTOR
        self._step_secs: Deque[float] = collections.deque(maxlen=200)
        self.start(0.0)

    def start(self, now: float) -> None:
        self._last, self._looked_at = HeartbeatSample(), now
        self._stalled_secs = self._idle_secs = self._since_death_secs = 0.0
        self._warned = False
        self._dead_thread, self._died_at = "", 0

    def thread_died(self, description: str, steps: int) -> None:
        self._dead_thread, self._died_at = description, steps

    def look(self, sample: HeartbeatSample, now: float) -> Optional[Stall]:
        """Returns a stall once when it is worth a warning, and again when it has become a hang."""
        last, gap = self._last, min(now - self._looked_at, _MAX_GAP_SECS)
        self._last, self._looked_at = sample, now
        if (sample.steps, sample.stretch, sample.runs) != (last.steps, last.stretch, last.runs):
            if last.warm and sample.steps != last.steps:
                self._step_secs.append(self._stalled_secs)
                self._min_hang_secs = max(self._min_hang_secs, STALL_FACTOR * self._stalled_secs)
            self._stalled_secs = self._idle_secs = self._since_death_secs = 0.0
            self._warned = False
            if sample.steps > self._died_at + _STEPS_PAST_A_THREAD:
                self._dead_thread = ""
            return None
        if sample.step_due and last.step_due:  # Elsewhere it pauses. Were it to start anew, timed saves would hide all.
            self._stalled_secs += gap
            if sample.warm and sample.idle_ticks * TICK_SECS >= self._min_hang_secs:
                self._min_hang_secs *= 2  # It may only have waited for its data.
                return Stall(self._stalled_secs, True, "No step has ended for {}, and nothing is computed")
            what = "No step has ended for {}" if sample.warm else "The first step has not ended in {}"
            return self._judge(self._stalled_secs, not sample.warm, what)
        awaits_input = self._awaits_input(sample)
        if sample.place is None or (awaits_input and sample.place == last.place and not self._awaits_input(last)):
            self._idle_secs = 0.0
        if sample.step_due or sample.place is None:
            return None
        busy_secs = (sample.busy_ticks - last.busy_ticks) * TICK_SECS
        self._idle_secs = max(0.0, self._idle_secs + gap - _BUSY_WEIGHT * busy_secs)
        self._since_death_secs += gap * bool(self._dead_thread and sample.place == "")
        if self._since_death_secs >= self._timeout_secs * self._long_factor:  # Some loops spin while they wait.
            return self._judge(self._since_death_secs, True, "The loop has run no step for {}")
        if awaits_input:
            return self._judge(self._idle_secs, False, "The loop has waited {} for its input, and nothing is computed")
        return self._judge(self._idle_secs, True, "The process has been idle for {} " + _PLACES[sample.place])

    def _awaits_input(self, sample: HeartbeatSample) -> bool:
        """Such a wait is part of a step."""
        if self._dead_thread:
            return sample.place in ("", "evaluating")
        return sample.place == "" and sample.awaits_thread

    def _judge(self, secs: float, is_long: bool, what: str) -> Optional[Stall]:
        factor = self._long_factor if is_long else 1
        if secs >= self._timeout_secs * factor:
            if is_long:
                self._long_factor *= 2  # It may only have been slow.
            return Stall(secs, True, what, self._dead_thread)
        limit = max(MIN_WARNING_SECS * factor, STALL_FACTOR * max(self._step_secs, default=0.0))
        if secs >= limit and not self._warned:
            self._warned = True
            return Stall(secs, False, what, self._dead_thread)
        return None
