"""How the files of a checkpoint are named."""

import re
from typing import Dict, List, Optional, Tuple

from resilient_train._files import FileSystem, join

DEFAULT_BASENAME = "model.ckpt"
#: Ends the basename of a save at SIGTERM that has the number of the one before.
PREEMPTED = "_preempted"

_PART = re.compile(r"(.+?)(\.index|\.meta|\.data-\d{5}-of-\d{5}|-\d{5}-of-\d{5})$")


def split(path: str) -> Tuple[str, str]:
    """The directory and the name. A state file may come from another operating system, so both slashes count."""
    at = max(path.rfind("/"), path.rfind("\\"))
    return (path[:at] or path[:1] if at >= 0 else ""), path[at + 1 :]


def prefix_meant(path: str) -> Optional[str]:
    """The checkpoint's prefix, for a path that names one of its files instead."""
    found = _PART.match(path)
    return found.group(1) if found else None


def step_in(name: str) -> Optional[int]:
    found = re.search(r"-(\d+)$", name)
    return int(found.group(1)) if found else None


def basename_of(name: str) -> str:
    return re.sub(r"-\d+$", "", name)


def checkpoints_in(fs: FileSystem, directory: str, named: str = "") -> Dict[str, List[str]]:
    """The names of the checkpoints that have any file in a directory, each with the paths of its files.

    ``named`` is known to be the name of one, so a file that has just this name counts.
    """
    names = fs.listdir(directory or ".")
    found: Dict[str, List[str]] = {}
    for name in names:
        prefix = prefix_meant(name)
        if prefix:
            found.setdefault(prefix, []).append(join(directory, name))
    for name in names:  # The first format has one file, with no ending.
        if (
            name in found
            or (name == named and not prefix_meant(name))
            or re.fullmatch(re.escape(DEFAULT_BASENAME) + r"(-\d+)?", name)
        ):
            if not fs.stat(join(directory, name)).is_dir:
                found.setdefault(name, []).append(join(directory, name))
    return found


def files_of(fs: FileSystem, prefix: str) -> List[str]:
    directory, name = split(prefix)
    return checkpoints_in(fs, directory, name).get(name, [])
