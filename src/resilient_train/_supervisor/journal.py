"""The training calls of the earlier launches and what they returned, and how a relaunch is matched with them.

A call that was complete is not run again. So that the code between the calls decides as it did, each evaluation and
each look at the newest checkpoint gives what it gave the first time.
"""

from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

from resilient_train._frames import numbers_in, script_frames
from resilient_train._supervisor.link import Plan

#: Of one kind, between two calls.
_MAX_RESULTS = 100


class TrainCall(NamedTuple):
    steps: Optional[int]
    max_steps: Optional[int]
    #: The integers in the script's frames, by depth and name, and the line of each frame.
    counters: Dict[str, int]
    lines: List[int]
    start: int
    #: The step at which it was complete.
    end: Optional[int] = None

    @classmethod
    def here(cls, steps: Optional[int], max_steps: Optional[int], start: int) -> "TrainCall":
        frames = list(script_frames())[::-1]
        counters = {
            "{} {}".format(depth, name): value
            for depth, frame in enumerate(frames)
            for name, value in numbers_in(frame).items()
            if isinstance(value, int)
        }
        return cls(steps, max_steps, counters, [frame.f_lineno for frame in frames], start)

    @property
    def target(self) -> Optional[int]:
        return self.max_steps if self.steps is None else self.start + self.steps

    @property
    def goal(self) -> Optional[int]:
        """Where a relaunch takes it. A completed call whose checkpoint has been lost is run again to its end."""
        return self.target if self.end is None else self.end

    def is_done_at(self, step: int) -> bool:
        return self.goal is not None and step >= self.goal


class Unmatched(Exception):
    """Says why the calls cannot be matched."""


class Journal:
    """Of one model directory.

    Args:
        calls: Those of the earlier launches.
        results: What they were given between the calls, by the key that ``result_key`` made.
        step: Of their newest checkpoint.
        script_resumes: Whether the script leaves out the calls that it has completed.
        report: Is told the index and the new form of each call that is added or changed.
    """

    def __init__(
        self,
        calls: List[TrainCall],
        results: Dict[str, Any],
        step: int,
        script_resumes: bool,
        report: Callable[[int, TrainCall], object],
    ) -> None:
        self._calls, self._results, self._report = list(calls), results, report
        self._script_resumes = script_resumes
        #: The first call that this launch has not come to, and the one that is running.
        self._next = 0
        self._open: Optional[int] = None
        self._known = len(calls)
        self._asked: Dict[Tuple[int, str], int] = {}
        #: Whether all that the script has done so far is as it was the first time.
        self.is_repeating = not script_resumes and bool(calls) and calls[0].is_done_at(step)
        #: What the script has read of its own progress, other than through this journal.
        self.look = ""
        self.has_skipped = False

    @property
    def has_calls_left(self) -> bool:
        """Whether the earlier launches made a call that this one has not come to."""
        return self._next < self._known

    def result_key(self, name: str) -> str:
        """For the next result of a kind since the last call."""
        times = self._asked[self._next, name] = self._asked.get((self._next, name), -1) + 1
        return "{} {} {}".format(self._next, name, times)

    @staticmethod
    def is_worth_noting(key: str) -> bool:
        """A script may ask for the newest checkpoint every second, for days."""
        return int(key.rpartition(" ")[2]) < _MAX_RESULTS

    def recall(self, key: str) -> Optional[Any]:
        return self._results.get(key) if self.is_repeating and not (self.look and not self.has_skipped) else None

    def begin(self, call: TrainCall) -> Plan:
        """Raises ``Unmatched``."""
        index = self._match(call)
        if index is None:
            self._add(call)
            self.is_repeating = False
            return Plan(call.target)
        known = self._calls[index]
        self._next = index + 1
        done = known.is_done_at(call.start)
        if done and known.end is None:
            self._set(index, known._replace(end=known.goal))
        self._open, self.is_repeating = None if done else index, done
        self.has_skipped |= done
        return Plan(known.goal, done, known.start, was_cut_short=done and known.end is None)

    def end(self, step: int) -> None:
        if self._open is not None:
            self._set(self._open, self._calls[self._open]._replace(end=step))
            self._open = None

    def _match(self, call: TrainCall) -> Optional[int]:
        left = range(self._next, self._known)
        alike = [i for i in left if (self._calls[i].steps, self._calls[i].max_steps) == (call.steps, call.max_steps)]
        done = [i for i in left if self._calls[i].is_done_at(call.start)]
        is_cut = [i for i in alike if i not in done][:1]
        if self._script_resumes or not done:
            return is_cut[0] if is_cut else None
        if call.max_steps is not None and call.steps is None and not alike:
            return None  # It says itself where it ends.
        same_end = [i for i in left if call.target is not None and self._calls[i].goal == call.target]
        if same_end and not alike:
            return same_end[-1]  # It has worked out what is left.
        later = self._has_moved_on(call, alike)
        if later is not None:
            return later
        if not self.look and alike[:1] == [self._next]:
            return self._next
        if call.max_steps is not None:
            return alike[0]
        if self.look:
            raise Unmatched(
                "it has read {} before its training calls, so it is not known whether it leaves out those that were "
                "complete".format(self.look)
            )
        raise Unmatched("its training calls have other arguments than those that were complete")

    def _has_moved_on(self, call: TrainCall, alike: List[int]) -> Optional[int]:
        """The later call whose place and counters it has, if the script has left out those before by itself."""
        first = self._calls[self._next]
        for index in (each for each in alike if each > self._next):
            known = self._calls[index]
            moved = [name for name, value in known.counters.items() if first.counters.get(name, value) != value]
            is_there = all(call.counters.get(name) == known.counters[name] for name in moved)
            if is_there and (moved or call.lines == known.lines != first.lines):
                return index
        return None

    def _add(self, call: TrainCall) -> None:
        index = len(self._calls)
        last = self._calls[-1] if self._calls else None
        if last and last.end is None:
            if last.lines == call.lines:
                index -= 1  # Another try at the same work.
            else:
                self._set(index - 1, last._replace(end=call.start))  # The script has moved on.
        self._set(index, call)
        self._next, self._open = index + 1, index
        self._known = min(self._known, index)

    def _set(self, index: int, call: TrainCall) -> None:
        self._calls[index : index + 1] = [call]
        self._report(index, call)
