"""What the earlier launches have done."""

import os
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from resilient_train._files import is_url
from resilient_train._supervisor.channel import Message
from resilient_train._supervisor.journal import TrainCall
from resilient_train._supervisor.link import LoopLedger, LoopSave

_MAX_LOOP_SAVES, _MAX_RECENT_SAVES = 1000, 8
#: A loop may make a new directory for each save.
_MAX_LOOP_DIRECTORIES = 8


class Checkpoint(NamedTuple):
    prefix: str
    step: int
    files: List[str]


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
        #: What the script was given between those calls.
        self.results: Dict[str, Dict[str, Any]] = {}
        #: When the first training call began, in seconds since the epoch.
        self.training_since = 0.0
        #: Of hand-written loops: the digest and the step of their checkpoints, and their directories, oldest first.
        self.loop_saves: List[Tuple[str, int]] = []
        self.loop_directories: List[str] = []
        #: The last few of those saves, with their directories.
        self.recent_saves: List[Tuple[str, LoopSave]] = []
        #: The directory and the model of a loop's last save, unless the script has moved on to train another.
        self.unfinished: Optional[Tuple[str, str]] = None
        #: A model whose trained weights a loop has fetched, as to write them into a file of its own.
        self.taken_model: Optional[str] = None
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
        elif kind == "result":
            self.results.setdefault(directory, {})[message["key"]] = message["value"]
        elif kind == "took_weights":
            self.taken_model = message["model"]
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
