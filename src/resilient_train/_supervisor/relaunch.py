"""What the earlier launches have done, and how a relaunched script's training calls are matched with theirs."""

import os
from typing import Any, Callable, Dict, List, NamedTuple, Optional

from resilient_train._files import is_url
from resilient_train._supervisor.channel import Message
from resilient_train._supervisor.link import Plan


class Checkpoint(NamedTuple):
    prefix: str
    step: int
    files: List[str]


class TrainCall(NamedTuple):
    """One training call."""

    steps: Optional[int]
    max_steps: Optional[int]
    #: See ``call_site.CallSite``.
    counters: List[int]
    lines: List[int]
    edition: int
    start: int
    #: The step at which it was complete.
    end: Optional[int] = None

    @property
    def target(self) -> Optional[int]:
        return self.max_steps if self.steps is None else self.start + self.steps

    @property
    def goal(self) -> Optional[int]:
        """Where a relaunch takes it. A completed call whose checkpoint has been lost is run again to its end."""
        return self.target if self.end is None else self.end

    def is_done_at(self, step: int) -> bool:
        return self.goal is not None and step >= self.goal


def canonical(directory: str) -> str:
    """One name for a directory, however the script spells it."""
    return directory.rstrip("/") if is_url(directory) else os.path.realpath(directory)


class LaunchHistory:
    """The dictionaries go by the canonical model directory."""

    def __init__(self) -> None:
        self.had_gpu = False
        #: In the order of their first use.
        self.directories: List[str] = []
        self.checkpoints: Dict[str, Checkpoint] = {}
        self.calls: Dict[str, List[TrainCall]] = {}

    def apply(self, message: Message) -> None:
        kind, directory = message["kind"], message.get("directory", "")
        if kind == "gpu":
            self.had_gpu = True
        elif kind == "enter" and directory not in self.directories:
            self.directories.append(directory)
        elif kind == "checkpoint":
            self.checkpoints[directory] = Checkpoint(*message["checkpoint"])
        elif kind == "fell_back":
            self.checkpoints.pop(directory, None)
        elif kind == "call":
            index = message["index"]
            self.calls.setdefault(directory, [])[index : index + 1] = [TrainCall(*message["call"])]

    @classmethod
    def from_json(cls, fields: Dict[str, Any]) -> "LaunchHistory":
        """The reverse of ``vars(history)`` sent as JSON."""
        history = cls()
        history.had_gpu, history.directories = fields["had_gpu"], fields["directories"]
        history.checkpoints = {name: Checkpoint(*found) for name, found in fields["checkpoints"].items()}
        history.calls = {name: [TrainCall(*call) for call in calls] for name, calls in fields["calls"].items()}
        return history


class Planner:
    """Plans the calls in one model directory.

    Args:
        calls: Those of the earlier launches.
        script_resumes: Whether the script leaves out the calls that it has completed.
        report: Is told the index and the new form of each call that is added or changed.
    """

    def __init__(
        self, calls: List[TrainCall], script_resumes: bool, report: Callable[[int, TrainCall], object]
    ) -> None:
        self._calls = list(calls)
        self._script_resumes = script_resumes
        self._report = report
        #: The first call that this launch has not come to.
        self._next = 0
        self._open: Optional[int] = None

    def begin(self, call: TrainCall) -> Plan:
        index = self._match(call)
        if index is None:
            self._add(call)
            return Plan(call.target)
        known = self._calls[index]
        self._next = index + 1
        done = known.is_done_at(call.start)
        if done and known.end is None:
            self._set(index, known._replace(end=known.goal))
        self._open = None if done else index
        return Plan(known.goal, done, known.start)

    def end(self, step: int) -> None:
        if self._open is not None:
            self._set(self._open, self._calls[self._open]._replace(end=step))
            self._open = None

    def _match(self, call: TrainCall) -> Optional[int]:
        alike = [index for index in range(self._next, len(self._calls)) if self._repeats(call, self._calls[index])]
        return min(alike, key=lambda index: self._calls[index].lines != call.lines, default=None)

    def _repeats(self, call: TrainCall, known: TrainCall) -> bool:
        if (call.steps, call.max_steps, call.counters) != (known.steps, known.max_steps, known.counters):
            return False  # The script has worked them out from the checkpoint.
        if not known.is_done_at(call.start):
            return True
        # A wrong skip loses training, so it takes more: the same line, unless the lines may have moved.
        return not self._script_resumes and (call.lines == known.lines or call.edition != known.edition)

    def _add(self, call: TrainCall) -> None:
        index = len(self._calls)
        last = self._calls[-1] if self._calls else None
        if last and last.end is None:
            if last.counters == call.counters and last.lines == call.lines:
                index -= 1  # Another try at the same work.
            else:
                self._set(index - 1, last._replace(end=call.start))  # The script has moved on.
        self._set(index, call)
        self._next, self._open = index + 1, index

    def _set(self, index: int, call: TrainCall) -> None:
        self._calls[index : index + 1] = [call]
        self._report(index, call)
