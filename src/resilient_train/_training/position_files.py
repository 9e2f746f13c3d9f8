"""The files that hold the input's position at each checkpoint. ``docs/ledger.md`` has their format."""

import contextlib
import json
import os
import time
import uuid
from typing import Any, Callable, Dict, NamedTuple, Optional, Set

from resilient_train._checkpoints import names
from resilient_train._files import FileSystem, join
from resilient_train._ledger import Ledger, content_key
from resilient_train._ledger.events import DIRECTORY
from resilient_train._user_files import file_system

Content = Dict[str, Any]

MAX_POSITIONS = 200
#: A task of several does not know when the checkpoints are taken, so it stores its position this often.
TASK_INTERVAL_SECS = 10.0
LOOP_FILE = ".resilient-position.json"
_VERSION = 1
_DIGESTED = ("input", "batches", "examples", "pipelines", "queues")
PROCESS = uuid.uuid4().hex


class Stored(NamedTuple):
    """What is known of the input at one checkpoint. By default it had not begun."""

    #: None if they are not known.
    batches: Optional[int] = 0
    #: Empty if it is missing or damaged.
    content: Content = {}
    is_other_input: bool = False
    #: The batches that a rank has taken since.
    gap: int = 0


class Keys(NamedTuple):
    """Stand for the pipelines with their files, and for the files' names alone."""

    input: str
    files: str


class Positions:
    """This one keeps nothing."""

    is_of_task = False

    def find(self, keys: Keys, step: Optional[int], prefix: Optional[str]) -> Optional[Stored]:
        """For a session that has restored ``prefix``, at a global step. None if it is too early to tell."""
        return None

    def is_due(self) -> bool:
        """Whether a position is to be stored without a checkpoint."""
        return False

    def store(self, keys: Keys, step: int, path: str, content: Content) -> None:
        """Before the checkpoint is written, so that a kill leaves none without its position. Raises ``OSError``."""

    def saved(self, prefix: str) -> None:
        """After it has been."""

    def amend(self, change: Callable[[Content], None]) -> None:
        """Changes what was stored last."""

    def forget(self, step: int) -> None:
        """For a checkpoint that has been removed."""

    def finish(self) -> None:
        """The next run starts its input from the beginning, as it does without this library."""


def read_json(fs: FileSystem, path: str) -> Content:
    try:
        stored = json.loads(fs.read(path).decode())
    except (OSError, ValueError):
        return {}
    return stored if isinstance(stored, dict) and stored.get("v") == _VERSION else {}


def write_json(fs: FileSystem, path: str, content: Content) -> None:
    fs.write(path, json.dumps(dict(content, v=_VERSION)).encode())


def _digest(content: Content) -> str:
    digested = {key: content.get(key) for key in _DIGESTED}
    return content_key(json.dumps(json.loads(json.dumps(digested)), sort_keys=True).encode())


class CallPositions(Positions):
    """``position.json`` counts the batches before each step that was saved. Further files list their examples.

    Args:
        ledger: Gives the directory and the task's name, which a rank learns late.
        is_of_task: Whether other tasks train the same weights.
        in_lockstep: Whether this one takes one batch for each global step.
        fell_back: Says whether a newer checkpoint has been set aside.
    """

    def __init__(
        self,
        ledger: Ledger,
        is_of_task: bool = False,
        in_lockstep: bool = False,
        fell_back: Callable[[], bool] = lambda: False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._ledger, self._in_lockstep, self._fell_back, self._clock = ledger, in_lockstep, fell_back, clock
        self.is_of_task = is_of_task
        self._by_step: Optional[Dict[int, int]] = None
        self._keys: Optional[Keys] = None
        self._last: Any = None
        self._due = clock() + TASK_INTERVAL_SECS

    @property
    def _fs(self) -> FileSystem:
        return file_system(self._ledger.model_dir or "")

    def _path(self, name: str, *parts: str) -> str:
        task = "_" + self._ledger.role if self.is_of_task else ""
        return join(self._ledger.model_dir or "", DIRECTORY, name.format(task), *parts)

    def find(self, keys: Keys, step: Optional[int], prefix: Optional[str]) -> Optional[Stored]:
        if step is None or not self._ledger.model_dir:
            return None
        found = self._load(keys, step) if self._by_step is None else Stored()
        by_step, self._keys, self._due = self._by_step or {}, keys, self._clock() + TASK_INTERVAL_SECS
        known = max((each for each in by_step if each <= step), default=step) if self.is_of_task else step
        self._by_step = {each: batches for each, batches in by_step.items() if each <= known}
        content: Content = read_json(self._fs, self._path("positions{}", "{}.json".format(known)))
        content = content if content.get("digest") == _digest(content) and content["input"] == keys.input else {}
        if found.batches is None and content:  # The list of counts is damaged, and that of the examples is not.
            self._by_step[known], found = content["batches"], Stored()
        if known not in self._by_step:  # Or else the checkpoint is from before this call, or from a run without us.
            self._by_step[known] = 0
            if self._in_lockstep and found == Stored():  # Each later position follows from this one.
                with contextlib.suppress(OSError):
                    self._store_counts(finished=False)
            return found
        batches = self._by_step[known]
        if self.is_of_task:
            with contextlib.suppress(OSError):
                self._store_counts(finished=False)
        content = content if content.get("batches") == batches else {}
        return Stored(batches, content, gap=(step - known) * self._in_lockstep)

    def _load(self, keys: Keys, step: int) -> Stored:
        path, self._by_step = self._path("position{}.json"), {}
        stored = read_json(self._fs, path)
        if not step or (stored.get("finished") and not self._fell_back()) or not (stored or self._fs.exists(path)):
            return Stored()
        if stored and (stored["input"] != keys.input if "input" in stored else stored.get("files") != keys.files):
            return Stored(is_other_input=True)
        try:
            self._by_step = {int(key): int(batches) for key, (batches, _) in stored["positions"].items()}
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            return Stored(None)
        return Stored()

    def is_due(self) -> bool:
        return self.is_of_task and self._by_step is not None and self._clock() >= self._due

    def store(self, keys: Keys, step: int, path: str, content: Content) -> None:
        if self._by_step is None:  # Rank 0 saves once before the ranks have met.
            return
        self._keys, self._due = keys, self._clock() + TASK_INTERVAL_SECS
        earlier = sorted(item for item in self._by_step.items() if item[0] < step)[-MAX_POSITIONS:]
        self._by_step = dict(earlier + [(step, content["batches"])])
        fs, directory = self._fs, self._path("positions{}")
        fs.makedirs(directory)
        if "pipelines" in content:
            self._last = join(directory, "{}.json".format(step)), dict(content, digest=_digest(content))
            write_json(fs, *self._last)
        self._store_counts(finished=False)
        with contextlib.suppress(OSError):
            steps = sorted(int(name[:-5]) for name in fs.listdir(directory) if name[:-5].isdigit())
            for old in [each for each in steps if each < step][: -MAX_POSITIONS if self.is_of_task else -20]:
                fs.remove(join(directory, "{}.json".format(old)))

    def amend(self, change: Callable[[Content], None]) -> None:
        if self._last:
            change(self._last[1])
            write_json(self._fs, *self._last)

    def forget(self, step: int) -> None:
        (self._by_step or {}).pop(step, None)
        with contextlib.suppress(OSError):
            self._fs.remove(self._path("positions{}", "{}.json".format(step)))

    def finish(self) -> None:
        if self._keys:
            self._store_counts(finished=True)
        elif self._ledger.model_dir and not self.is_of_task:
            stored = read_json(self._fs, self._path("position{}.json"))
            if stored:
                write_json(self._fs, self._path("position{}.json"), dict(stored, finished=True))

    def _store_counts(self, finished: bool) -> None:
        assert self._keys and self._by_step is not None
        positions = {step: (batches, 0) for step, batches in self._by_step.items()}
        content: Content = dict(self._keys._asdict(), positions=positions, skipped=[], finished=finished)
        write_json(self._fs, self._path("position{}.json"), content)


def checkpoint_digest(prefix: str) -> str:
    """The index has each tensor's checksum. The first format has no index, so there the name must do."""
    try:
        return content_key(file_system(prefix).read(prefix + ".index"))
    except OSError:
        return content_key(os.fsencode(names.split(prefix)[1]))


class LoopPositions(Positions):
    """One hidden file beside the checkpoints of a hand-written loop, which is there only until the loop has ended.

    A script may clear that directory file by file, so no folder is put there.
    """

    _KEPT = 8

    def __init__(self) -> None:
        self._paths: Set[str] = set()
        self._last: Any = None

    def find(self, keys: Keys, step: Optional[int], prefix: Optional[str]) -> Optional[Stored]:
        if prefix is None:
            return None
        directory, name = names.split(prefix)
        path, digest = join(directory or ".", LOOP_FILE), checkpoint_digest(prefix)
        entries = [each for each in read_json(file_system(path), path).get("saves", ()) if isinstance(each, dict)]
        found = [each for each in entries if each.get("checkpoint") == digest]
        # The process may have died between writing the checkpoint and naming it here.
        found = found or [each for each in entries[-1:] if "checkpoint" not in each and name.startswith(each["name"])]
        if not found or found[-1].get("process") == PROCESS or found[-1].get("digest") != _digest(found[-1]):
            return Stored()
        self._paths.add(path)
        is_other = found[-1]["input"] != keys.input
        return Stored(0 if is_other else found[-1]["batches"], found[-1], is_other and bool(found[-1]["batches"]))

    def store(self, keys: Keys, step: int, path: str, content: Content) -> None:
        directory, name = names.split(path)
        file, fs = join(directory or ".", LOOP_FILE), file_system(path)
        if fs.is_local and not os.path.isdir(directory or "."):  # Whether that is an error is for the save to say.
            self._last = file, [], dict(content, name=name, process=PROCESS, digest=_digest(content))
            return
        older = [
            each for each in read_json(fs, file).get("saves", ()) if isinstance(each, dict) and "checkpoint" in each
        ]
        last_of_each = list({each.get("name"): each for each in older[: -self._KEPT]}.values())[-self._KEPT :]
        entry = dict(content, name=name, process=PROCESS, digest=_digest(content))
        self._last = file, last_of_each + older[-self._KEPT :], entry
        self.amend(lambda entry: None)

    def saved(self, prefix: str) -> None:
        self.amend(lambda entry: entry.update(checkpoint=checkpoint_digest(prefix)))

    def amend(self, change: Callable[[Content], None]) -> None:
        if self._last:
            file, older, entry = self._last
            same = [each for each in older if each.get("process") == PROCESS and each["steps"] == entry["steps"]]
            for each in [entry] if "checkpoint" not in entry else same + [entry]:
                change(each)
            self._paths.add(file)
            write_json(file_system(file), file, {"saves": older + [entry]})

    def finish(self) -> None:
        for path in self._paths:
            with contextlib.suppress(OSError):
                file_system(path).remove(path)
