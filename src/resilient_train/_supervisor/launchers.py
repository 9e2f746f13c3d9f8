"""The command line of a launcher such as ``horovodrun``, and the lines in which its ranks report to the supervisor.

Ranks may be on other machines. All that every launcher carries is their arguments one way, and their stderr the other.
"""

import base64
import collections
import json
import os
import re
import zlib
from typing import Any, DefaultDict, List, NamedTuple, Sequence, Tuple

from resilient_train._errors import UsageError
from resilient_train._supervisor.job import Job
from resilient_train._text import printable

_LAUNCHERS = re.compile(r"horovodrun|mpirun(\.\w+)?|mpiexec(\.\w+)?|orterun|srun")
_PYTHON = re.compile(r"python[\d.]*(\.exe)?")
#: The interpreter's options that have their value in the next word.
_WITH_VALUE = ("-W", "-X")
#: A pipe keeps a write of this length in one piece.
_PIECE_CHARS = 400


class RankCommand(NamedTuple):
    #: The launcher with its options, then the interpreter with its own.
    prefix: List[str]
    #: What each rank runs.
    job: Job


def is_launcher(target: str) -> bool:
    return _LAUNCHERS.fullmatch(os.path.basename(target)) is not None


def split(job: Job) -> RankCommand:
    """Raises ``UsageError`` if the launcher is given no Python script."""
    words = [job.target, *job.arguments]
    for at in (index for index, word in enumerate(words) if _PYTHON.fullmatch(os.path.basename(word))):
        if words[at - 1] in ("-J", "--job-name"):
            continue
        end = at + 1
        while end < len(words) and words[end].startswith("-") and words[end] not in ("-m", "-c"):
            end += 1 + (words[end] in _WITH_VALUE)
        is_module = words[end : end + 1] == ["-m"]
        script = words[end + is_module :]
        if script and script[0] != "-c":
            return RankCommand(words[:end], job._replace(target=script[0], is_module=is_module, arguments=script[1:]))
    raise UsageError(
        "{0} is given no Python script to protect. Name the interpreter too, as in: resilient-train run {0} -n 2 "
        "python train.py".format(printable(job.target))
    )


def pack(value: Any) -> str:
    """A JSON value as one word, which no shell changes."""
    return base64.b32encode(zlib.compress(json.dumps(value).encode("ascii"))).decode("ascii").rstrip("=")


def unpack(word: str) -> Any:
    return json.loads(zlib.decompress(base64.b32decode(word + "=" * (-len(word) % 8))).decode("ascii"))


def report_lines(token: str, rank: int, message: Any) -> List[bytes]:
    """``token`` is the launch's own, so nothing that a script prints is taken for a report."""
    word = pack(message) + "."
    pieces = [word[start : start + _PIECE_CHARS] for start in range(0, len(word), _PIECE_CHARS)]
    return ["{}:{}:{}\n".format(token, rank, piece).encode("ascii") for piece in pieces]


class ReportReader:
    """Takes the reports out of the launcher's stderr. ``filter`` and ``take`` may run on two threads."""

    def __init__(self, token: str) -> None:
        # With what the launcher puts before each line, as in "[1]<stderr>:" or "1: ".
        self._line = re.compile(rb"(?:\[[\d,]+\]<stderr>: ?|^ *\d+: )?" + token.encode() + rb":(\d+):(\w*\.?)\r?\n")
        self._partial = b""
        self._pieces: DefaultDict[int, str] = collections.defaultdict(str)
        self._messages: List[Tuple[int, Any]] = []

    def filter(self, chunk: bytes) -> bytes:
        """What is left for the user to see. An unfinished line is held back until an empty chunk ends the stream."""
        lines: Sequence[bytes] = (self._partial + chunk).splitlines(keepends=True)
        is_open = bool(chunk) and not lines[-1].endswith((b"\n", b"\r"))
        self._partial = lines[-1] if is_open else b""
        return b"".join(self._line.sub(self._add, line) for line in lines[: len(lines) - is_open])

    def take(self) -> List[Tuple[int, Any]]:
        """The rank and the message of each report since the last call."""
        return [self._messages.pop(0) for _ in range(len(self._messages))]

    def _add(self, found: Any) -> bytes:
        rank, piece = int(found.group(1)), found.group(2).decode("ascii")
        self._pieces[rank] += piece
        if piece.endswith("."):
            try:
                self._messages.append((rank, unpack(self._pieces.pop(rank)[:-1])))
            except (ValueError, zlib.error):
                pass  # The launcher has lost a line. The rank then counts as one that has not reported.
        return b""
