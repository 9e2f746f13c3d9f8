"""What the ledger says of the runs that saved there: whether the last one ended, and what killed ones left."""

import contextlib
import re
from typing import List, Sequence

from resilient_train._checkpoints import names
from resilient_train._files import FileSystem, join
from resilient_train._ledger.events import Event, read_events, role_of
from resilient_train._ledger.log import LOGGER
from resilient_train._text import listed

#: How TensorFlow ends the name of a file or a folder until it is complete.
_TEMPORARY = r"(_temp(_[0-9a-f]{32})?|\.tempstate\d+|\.tmp[0-9a-f]{32})"


def _events(fs: FileSystem, directory: str) -> List[Event]:
    """In order, without those of workers, which save nothing."""
    events = (event for event in read_events(fs, directory) if not role_of(event).startswith("worker"))
    return sorted(events, key=lambda event: event.time)


def ended_in_order(fs: FileSystem, directory: str) -> bool:
    """Whether the run that saved last has recorded its end, or a later one has finished."""
    saver, has_ended = None, False
    for event in _events(fs, directory):
        if event.kind == "checkpoint_saved":
            saver, has_ended = event.writer, False
        elif event.kind == "run_ended":
            has_ended |= event.writer == saver or event.details.get("outcome") == "finished"
    return has_ended


def remove_leftovers(fs: FileSystem, directory: str, basenames: Sequence[str], in_use: Sequence[str]) -> None:
    """Removes what was written of a save that never completed, between a killed launch's last save and the next launch.

    ``in_use`` are the checkpoints that the state file lists. One that has its index and its data is never removed.
    """
    own = r"({})-\d+".format("|".join(map(re.escape, basenames)))
    temporary = re.compile(r"({}(\.[\w-]+)?|checkpoint|graph\.pbtxt){}".format(own, _TEMPORARY))
    with contextlib.suppress(OSError):
        paths = [join(directory, name) for name in fs.listdir(directory) if temporary.fullmatch(name)]
        for name, files in names.checkpoints_in(fs, directory).items():
            if re.fullmatch(own, name) and name not in in_use and all(".data-" in path for path in files):
                paths += files  # The index is written last.
        events = _events(fs, directory) if paths else []
        paths = [path for path in paths if _is_of_killed_launch(events, fs.stat(path).mtime_ns / 1e9)]
        for path in paths:
            (fs.remove_tree if fs.stat(path).is_dir else fs.remove)(path)
        if paths:
            LOGGER.info("Removed what a killed launch left of an unfinished save: %s", listed(paths))


def _is_of_killed_launch(events: Sequence[Event], time: float) -> bool:
    starts = [event for event in events if event.kind == "run_started"]
    for start, following in zip(starts, starts[1:]):
        if start.time <= time < following.time:
            own = [event for event in events if event.writer == start.writer and event.time > time]
            return not any(event.kind in ("checkpoint_saved", "run_ended") for event in own)
    return False
