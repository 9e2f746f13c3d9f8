"""What the launches of a run have done. The supervisor keeps it, and hands it to each new child."""

import os
from typing import Any, Dict, List, NamedTuple, Optional

from resilient_train._files import is_url
from resilient_train._supervisor.channel import Message


class Checkpoint(NamedTuple):
    prefix: str
    step: int
    files: List[str]


class Call(NamedTuple):
    """One training call."""

    steps: Optional[int]
    max_steps: Optional[int]
    #: See ``position.Position``.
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


class History:
    """The dictionaries go by the canonical model directory."""

    def __init__(self) -> None:
        self.had_gpu = False
        #: In the order of their first use.
        self.directories: List[str] = []
        self.checkpoints: Dict[str, Checkpoint] = {}
        self.calls: Dict[str, List[Call]] = {}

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
            self.calls.setdefault(directory, [])[index : index + 1] = [Call(*message["call"])]

    @classmethod
    def from_json(cls, fields: Dict[str, Any]) -> "History":
        """The reverse of ``vars(history)`` sent as JSON."""
        history = cls()
        history.had_gpu, history.directories = fields["had_gpu"], fields["directories"]
        history.checkpoints = {name: Checkpoint(*found) for name, found in fields["checkpoints"].items()}
        history.calls = {name: [Call(*call) for call in calls] for name, calls in fields["calls"].items()}
        return history
