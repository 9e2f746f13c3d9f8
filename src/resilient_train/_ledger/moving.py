"""Moves the ledger of a hand-written loop, at its end, to where the script has saved."""

import contextlib
import os
from typing import Sequence

from resilient_train._files import LOCAL, FileSystem, join
from resilient_train._ledger.events import DIRECTORY, read_events


def move(source: str, target_fs: FileSystem, target: str, writers: Sequence[str]) -> None:
    """Takes some writers' files from one model directory, which is local, to another. Raises ``OSError``."""
    old, new = join(source, DIRECTORY), join(target, DIRECTORY)
    names = [name for name in LOCAL.listdir(old) if name.startswith(tuple("events-" + w + "." for w in writers))]
    if not names:
        return
    copies = [(event.writer, path) for event in read_events(LOCAL, source) for path in _copies(event.details)]
    shared = {path for writer, path in copies if writer not in writers}
    own = sorted({path for writer, path in copies if writer in writers and LOCAL.exists(join(old, path))})
    target_fs.makedirs(join(new, "quarantine") if own else new)
    for name in own + names:
        target_fs.write(join(new, name), LOCAL.read(join(old, name)), is_private=name in own)
    for name in set(own + names) - shared:
        os.remove(join(old, name))
    for directory in (join(old, "quarantine"), old, source):
        with contextlib.suppress(OSError):
            os.rmdir(directory)


def _copies(details: dict) -> Sequence[str]:  # type: ignore[type-arg]
    paths = details.get("quarantine")
    return [join("quarantine", os.path.basename(str(path))) for path in paths] if isinstance(paths, list) else []
