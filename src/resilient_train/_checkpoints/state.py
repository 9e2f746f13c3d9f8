"""The state file, ``checkpoint``, which names the checkpoint to resume from."""

import os
import re
from typing import List, NamedTuple, Sequence

from resilient_train._checkpoints import names
from resilient_train._files import FileSystem, is_url, join
from resilient_train._tf.checkpoints import format_state, parse_state

NAME = "checkpoint"


class State(NamedTuple):
    #: "sound", "missing", "garbled", or "moved" for one that points to where the directory was before.
    condition: str
    #: Names in the directory, oldest first and the current one last. One that is elsewhere keeps its path.
    listed: List[str]


def read_state(fs: FileSystem, directory: str, present: Sequence[str]) -> State:
    """``present`` are the names of the checkpoints in the directory."""
    try:
        current, listed = parse_state(fs.read(join(directory, NAME)).decode("utf-8"))
    except (FileNotFoundError, NotADirectoryError):
        return State("missing", [])
    except ValueError:
        return State("garbled", [])
    if not current or "\0" in current:
        return State("garbled", [])
    paths = [_relative(directory, path) for path in [path for path in listed if path != current] + [current]]
    if not any(is_elsewhere(path) and _is_absolute(path) and names.split(path)[1] in present for path in paths):
        return State("sound", paths)
    here = [names.split(path)[1] for path in paths]  # A path that stayed would let this run delete the original's.
    return State("moved", list(dict.fromkeys(name for name in here if name in present or name == here[-1])))


def write_state(fs: FileSystem, directory: str, listed: Sequence[str]) -> None:
    fs.write(join(directory, NAME), format_state(listed[-1], listed))


def is_elsewhere(entry: str) -> bool:
    return bool(names.split(entry)[0])


def path_of(directory: str, entry: str) -> str:
    return entry if _is_absolute(entry) else join(directory, entry)


def _is_absolute(path: str) -> bool:
    return is_url(path) or re.match(r"[/\\]|[A-Za-z]:[/\\]", path) is not None


def _relative(directory: str, entry: str) -> str:
    parent, name = names.split(path_of(directory, entry))
    if is_url(directory) or is_url(parent):
        return name if parent.rstrip("/") == directory.rstrip("/") else entry
    return name if os.path.realpath(parent) == os.path.realpath(directory) else entry
