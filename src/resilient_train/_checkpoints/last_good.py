"""The checkpoint before the newest, for a saver that keeps only one."""

from typing import List, Optional, Sequence

from resilient_train._checkpoints import names
from resilient_train._files import FileSystem, join
from resilient_train._ledger.events import DIRECTORY


def _directory(model_dir: str) -> str:
    return join(model_dir, DIRECTORY, "last_good")


def find(fs: FileSystem, model_dir: str) -> Optional[str]:
    """The prefix of the last good one."""
    directory = _directory(model_dir)
    return next((join(directory, name) for name in names.checkpoints_in(fs, directory)), None)


def keep(fs: FileSystem, model_dir: str, prefix: str) -> None:
    """Makes a checkpoint the last good one. With hard links, that takes space only once the saver has deleted it."""
    files = names.files_of(fs, prefix)
    if files:
        discard(fs, model_dir)
        fs.makedirs(_directory(model_dir))
        duplicate(fs, files, _directory(model_dir))


def discard(fs: FileSystem, model_dir: str) -> None:
    if fs.exists(_directory(model_dir)):
        fs.remove_tree(_directory(model_dir))


def duplicate(fs: FileSystem, files: Sequence[str], directory: str) -> None:
    last: List[str] = sorted(files, key=lambda path: path.endswith(".index"))  # The index makes it a checkpoint.
    for path in last:
        fs.link_or_copy(path, join(directory, names.split(path)[1]))
