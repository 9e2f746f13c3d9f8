"""Where in the script a training call is made, and whether the script can know how far it had got.

``for epoch in range(5)``, ``range(epochs_done, 5)`` and ``range(epochs_left)`` show the same restores, steps and saves,
but after a relaunch only the first repeats the completed calls. A loop's variable and its bounds tell them apart. Where
the bounds cannot be seen, it counts whether the script has read its progress.
"""

import functools
import inspect
import os
from types import FrameType
from typing import Dict, FrozenSet, Iterator, List, NamedTuple, Tuple

from resilient_train._supervisor.loops import Loop, loops_around

_LIBRARIES = ("resilient_train", "tensorflow", "tensorflow_core", "tensorflow_estimator", "tf_slim", "absl", "runpy")


class CallSite(NamedTuple):
    #: The whole numbers among the variables of the ``for`` loops around the call.
    counters: List[int]
    #: The numbers that decide the lengths of those loops, as far as they can be seen.
    bounds: List[float]
    #: The line in each of the script's frames.
    lines: List[int]
    #: Changes when one of those frames' files is edited.
    edition: int


def current_call_site() -> CallSite:
    frames, loops = list(_script_frames()), list(_current_loops())
    return CallSite(
        [number for loop, frame in loops for number in loop.counters(frame)],
        [number for loop, frame in loops for number in loop.bounds(frame) or ()],
        [frame.f_lineno for frame in frames],
        max((_modified_ns(frame.f_code.co_filename) for frame in frames), default=0),
    )


class ProgressReads:
    """The places at which a relaunched script has read what its training had written."""

    def __init__(self) -> None:
        #: What was read, by the counted loops around the read.
        self._reads: Dict[FrozenSet[Loop], str] = {}
        self._by_loop: Dict[Loop, str] = {}

    def add(self, path: str) -> None:
        self._reads.setdefault(frozenset(loop for loop, _ in _current_loops() if loop.is_counted), path)

    def before_this_loop(self) -> str:
        """A path whose content may have decided how often a loop around the caller goes round, or else ""."""
        loop = next((loop for loop, frame in _current_loops() if loop.bounds(frame) is None), None)
        if loop is None:
            return ""
        return self._by_loop.setdefault(loop, next((path for at, path in self._reads.items() if loop not in at), ""))


def _script_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            yield frame
        frame = frame.f_back


def _current_loops() -> Iterator[Tuple[Loop, FrameType]]:
    """The innermost comes first."""
    for frame in _script_frames():
        yield from ((loop, frame) for loop in reversed(loops_around(frame.f_code, frame.f_lasti)))


@functools.lru_cache(maxsize=None)  # This process runs the file as it was, whatever becomes of it.
def _modified_ns(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except (OSError, ValueError):
        return 0
