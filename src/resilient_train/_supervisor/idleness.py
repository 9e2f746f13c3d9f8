"""Shows in the heartbeat whether the child computes. That tells a long evaluation or a slow start from a hang."""

import _thread
import contextlib
import os
import sys
import threading
import time
import traceback
from typing import Any, Iterator, Optional

from resilient_train._supervisor import reaper
from resilient_train._supervisor.heartbeat import AWAITS_THREAD, BUSY_TICKS, IDLE_TICKS, MAY_END, TICK_SECS, Heartbeat

#: The share of one processor from which an interval counts as busy.
_BUSY_SHARE = 0.05
_DEBUGGERS = frozenset(["bdb", "pdb", "code", "IPython", "pydevd", "_pydevd_bundle", "debugpy"])
_WAITING_MODULES = ("threading", "queue", "multiprocessing", "concurrent")


def serve(heartbeat: Heartbeat) -> None:
    _thread.start_new_thread(_sample, (heartbeat,))  # Unknown to ``threading``, since scripts join all that it lists.


def _sample(heartbeat: Heartbeat) -> None:
    cells, main = heartbeat.cells, threading.main_thread().ident or 0
    children: Optional[float] = None
    while True:
        before, own = heartbeat.read(), time.process_time()
        time.sleep(TICK_SECS)
        used, sample = time.process_time() - own, heartbeat.read()
        is_still = sample.place is not None and not sample.step_due and sample.runs == before.runs
        cells[AWAITS_THREAD] = is_still and _awaits_thread(vars(sys)["_current_frames"]().get(main))
        is_stuck = bool(cells[MAY_END]) and sample.runs == before.runs
        earlier, children = (
            children,
            _secs_of_children() if (is_still or is_stuck) and used < _BUSY_SHARE * TICK_SECS else None,
        )
        if earlier is not None and children is not None:
            used += abs(children - earlier)
        cells[BUSY_TICKS] += used >= _BUSY_SHARE * TICK_SECS
        is_idle = is_stuck and used < _BUSY_SHARE * TICK_SECS and _DEBUGGERS.isdisjoint(_modules_at_work())
        cells[IDLE_TICKS] = cells[IDLE_TICKS] + 1 if is_idle else 0


def _modules_at_work() -> Iterator[str]:
    for frame in vars(sys)["_current_frames"]().values():
        yield from (str(each.f_globals.get("__name__")).partition(".")[0] for each, _ in traceback.walk_stack(frame))


def _awaits_thread(frame: Any) -> bool:
    while frame and frame.f_globals.get("__name__") == "selectors":
        frame = frame.f_back
    return frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _WAITING_MODULES


def _secs_of_children() -> float:
    """Of those that still run, only where there is /proc."""
    secs = sum(os.times()[2:4])
    for pid in reaper.descendants(os.getpid()):
        with contextlib.suppress(OSError, ValueError), open("/proc/{}/stat".format(pid), "rb") as file:
            secs += sum(map(int, file.read().rpartition(b")")[2].split()[11:15])) / os.sysconf("SC_CLK_TCK")
    return secs
