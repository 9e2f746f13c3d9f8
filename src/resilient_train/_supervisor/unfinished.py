"""Keeps the journal of a run that is cut short, for the next supervisor that is given the same command."""

import base64
import contextlib
import json
import os
import pickletools
from typing import List, Optional

from resilient_train._files import LOCAL, is_url, join
from resilient_train._ledger import content_key
from resilient_train._ledger.events import DIRECTORY
from resilient_train._supervisor.channel import Message
from resilient_train._supervisor.history import LaunchHistory
from resilient_train._supervisor.job import Job

_VERSION = 1
_KINDS = ("enter", "checkpoint", "fell_back", "call", "result")
#: All that a stored result may call when it is unpickled. Anybody may have written the file.
_PLAIN = frozenset(
    ["numpy dtype", "numpy ndarray", "collections OrderedDict"]
    + ["numpy.{}.multiarray {}".format(core, name) for core in ("core", "_core") for name in ("scalar", "_reconstruct")]
)
_IMPORTING = ("GLOBAL", "STACK_GLOBAL", "INST", "EXT1", "EXT2", "EXT4")


def path_in(directory: str) -> str:
    return join(directory, DIRECTORY, "unfinished.jsonl")


def _header(job: Job, directory: str) -> Message:
    """Another text of the script, or other arguments, may mean other calls."""
    text = b""
    with contextlib.suppress(OSError):
        text = b"" if job.is_module else LOCAL.read(job.target)
    words = [directory, os.path.basename(job.target), *job.arguments]
    return {"v": _VERSION, "command": content_key(text, *map(os.fsencode, words))}


def _is_plain(message: Message) -> bool:
    ops = pickletools.genops(base64.b64decode(message["value"])) if message["kind"] == "result" else ()
    return all(argument in _PLAIN for op, argument, _ in ops if op.name in _IMPORTING)


def stored_history(job: Job, directory: str) -> Optional[LaunchHistory]:
    """None unless this command has left one, with a call that would do other steps if it were simply made again."""
    history = LaunchHistory()
    try:
        header, *messages = map(json.loads, LOCAL.read(path_in(directory)).split(b"\n")[:-1])
        if header != _header(job, directory) or not all(map(_is_plain, messages)):
            return None
        for message in (each for each in messages if each["kind"] in _KINDS):
            history.apply(message)
    except (OSError, KeyError, TypeError, ValueError):
        return None
    calls = history.calls.get(directory, ())
    return history if any(call.steps is not None or call.end is not None for call in calls) else None


class UnfinishedRun:
    """Writes the file, in the directory of the first training call."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._early: List[Message] = []
        self.path = ""

    def take_up(self, directory: str) -> Optional[LaunchHistory]:
        """From now on, the stored file is this run's."""
        history = stored_history(self._job, directory)
        if history:
            self.path = path_in(directory)
            with contextlib.suppress(OSError):  # Its last line may be torn.
                os.truncate(self.path, LOCAL.read(self.path).rindex(b"\n") + 1)
        return history

    def note(self, message: Message) -> None:
        if message["kind"] not in _KINDS or is_url(message["directory"]):
            return
        if self.path:
            self._write("ab", [message])
        elif message["kind"] == "call":
            self.path = path_in(message["directory"])
            self._write("wb", [_header(self._job, message["directory"]), *self._early, message])
        else:
            self._early = [*self._early[-1000:], message]

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            os.remove(self.path)

    def _write(self, mode: str, messages: List[Message]) -> None:
        try:
            with open(self.path, mode) as file:
                file.write("".join(json.dumps(message) + "\n" for message in messages).encode("ascii"))
        except OSError:
            self.remove()  # A journal with a gap would be matched wrongly.
