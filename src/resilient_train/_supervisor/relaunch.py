"""What the earlier launches have done, and how a relaunched script's training calls are matched with theirs."""

import os
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

from resilient_train._files import is_url
from resilient_train._supervisor.channel import Message
from resilient_train._supervisor.link import LoopLedger, LoopSave, Plan

_MAX_LOOP_SAVES, _MAX_RECENT_SAVES = 1000, 8
#: A loop may make a new directory for each save.
_MAX_LOOP_DIRECTORIES = 8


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
    bounds: List[float]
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


def _is_whole(save: LoopSave) -> bool:
    try:
        return list(map(os.path.getsize, save.files)) == save.sizes
    except OSError:
        return False


class LaunchHistory:
    """The dictionaries go by the canonical model directory."""

    def __init__(self) -> None:
        self.had_gpu = False
        #: In the order of their first use.
        self.directories: List[str] = []
        self.checkpoints: Dict[str, Checkpoint] = {}
        self.calls: Dict[str, List[TrainCall]] = {}
        #: When the first training call began, in seconds since the epoch.
        self.training_since = 0.0
        #: Of hand-written loops: the digest and the step of their checkpoints, and their directories, oldest first.
        self.loop_saves: List[Tuple[str, int]] = []
        self.loop_directories: List[str] = []
        #: The last few of those saves, with their directories.
        self.recent_saves: List[Tuple[str, LoopSave]] = []
        #: The directory and the model of a loop's last save, unless the script has moved on to train another.
        self.unfinished: Optional[Tuple[str, str]] = None
        self.loop_ledger: Optional[LoopLedger] = None

    def apply(self, message: Message) -> None:
        kind, directory = message["kind"], message.get("directory", "")
        if kind == "gpu":
            self.had_gpu = True
        elif kind == "enter" and message["has_ledger"] and directory not in self.directories:
            self.directories.append(directory)
        elif kind == "checkpoint":
            self.checkpoints[directory] = Checkpoint(*message["checkpoint"])
        elif kind == "fell_back":
            self.checkpoints.pop(directory, None)
        elif kind == "call":
            index = message["index"]
            self.calls.setdefault(directory, [])[index : index + 1] = [TrainCall(*message["call"])]
            self.training_since = self.training_since or message.get("time", 0.0)
        elif kind == "loop_saved":
            self._add_loop_save(directory, LoopSave(*message["save"]))
        elif kind == "loop_moved_on":
            self.unfinished = None
        elif kind == "loop_ledger":
            self.loop_ledger = LoopLedger(*message["place"])

    def _add_loop_save(self, directory: str, save: LoopSave) -> None:
        self.checkpoints[directory] = Checkpoint(save.prefix, save.step, save.files)
        self.loop_saves = self.loop_saves[-_MAX_LOOP_SAVES:] + [(save.digest, save.step)]
        self.loop_directories = [name for name in self.loop_directories if name != directory] + [directory]
        if len(self.loop_directories) > _MAX_LOOP_DIRECTORIES:
            self.checkpoints.pop(self.loop_directories.pop(0), None)
        self.unfinished = directory, save.model
        self.recent_saves = self.recent_saves[-_MAX_RECENT_SAVES:] + [(directory, save)]

    def pass_over_damaged_saves(self) -> List[Tuple[Checkpoint, Checkpoint]]:
        """A loop's newest checkpoint in each directory becomes the last whose files have the sizes they were given.

        Returns each that was passed over, with the one in its place.
        """
        before = dict(self.checkpoints)
        for directory, save in self.recent_saves:
            if directory in self.checkpoints and _is_whole(save):
                self.checkpoints[directory] = Checkpoint(save.prefix, save.step, save.files)
        return [(old, self.checkpoints[name]) for name, old in before.items() if old.step > self.checkpoints[name].step]

    @property
    def newest_checkpoint(self) -> Optional[Checkpoint]:
        directories = self.directories + self.loop_directories
        return next((self.checkpoints[name] for name in reversed(directories) if name in self.checkpoints), None)

    def is_cut_short(self, loop_step: Optional[int]) -> bool:
        """Whether training had more to do than is saved. ``loop_step`` is that of a launch that died inside a loop."""
        for directory, calls in self.calls.items():
            saved = self.checkpoints[directory].step if directory in self.checkpoints else 0
            if calls[-1].end is None and not calls[-1].is_done_at(saved):
                return True
        newest = self.newest_checkpoint
        return bool(self.loop_ledger and loop_step and loop_step > (newest.step if newest else 0))

    @classmethod
    def from_json(cls, fields: Dict[str, Any]) -> "LaunchHistory":
        """The reverse of ``vars(history)`` sent as JSON."""
        history = cls()
        vars(history).update(fields, loop_ledger=fields["loop_ledger"] and LoopLedger(*fields["loop_ledger"]))
        history.checkpoints = {name: Checkpoint(*found) for name, found in fields["checkpoints"].items()}
        history.recent_saves = [(name, LoopSave(*save)) for name, save in fields["recent_saves"]]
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
        self._known = len(calls)
        self.has_skipped = False

    @property
    def has_calls_left(self) -> bool:
        """Whether the earlier launches made a call that this one has not come to."""
        return self._next < self._known

    def would_skip(self, call: TrainCall) -> bool:
        index = self._match(call, False)
        return index is not None and self._calls[index].is_done_at(call.start)

    def begin(self, call: TrainCall, knows_progress: bool = False) -> Plan:
        """``knows_progress`` says that the script may have left out the completed calls of this loop by itself."""
        index = self._match(call, knows_progress)
        if index is None:
            self._add(call)
            return Plan(call.target)
        known = self._calls[index]
        self._next = index + 1
        done = known.is_done_at(call.start)
        if done and known.end is None:
            self._set(index, known._replace(end=known.goal))
        self._open = None if done else index
        self.has_skipped |= done
        return Plan(known.goal, done, known.start, was_cut_short=done and known.end is None)

    def end(self, step: int) -> None:
        if self._open is not None:
            self._set(self._open, self._calls[self._open]._replace(end=step))
            self._open = None

    def _match(self, call: TrainCall, knows_progress: bool) -> Optional[int]:
        may_skip = not (self._script_resumes or knows_progress)
        alike = [i for i in range(self._next, len(self._calls)) if self._repeats(call, self._calls[i], may_skip)]
        return min(alike, key=lambda index: self._calls[index].lines != call.lines, default=None)

    def _repeats(self, call: TrainCall, known: TrainCall, may_skip: bool) -> bool:
        if (call.steps, call.max_steps, call.counters) != (known.steps, known.max_steps, known.counters):
            return False  # The script has worked them out from the checkpoint.
        if not known.is_done_at(call.start):
            return True
        # A wrong skip loses training, so it takes more: loops as long, and the same line unless lines may have moved.
        return may_skip and call.bounds == known.bounds and (call.lines == known.lines or call.edition != known.edition)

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
