"""Keeps a dry run out of the model directory: its ledgers, and what scripts do there before they train."""

import contextlib
import os
import pathlib
import shutil
from typing import Any, Callable, List, Optional, Set

from resilient_train._dry_run.reporter import Reporter
from resilient_train._files import LOCAL, join
from resilient_train._ledger import Ledger, content_key
from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._text import printable
from resilient_train._user_files import file_system

#: The detection API's trainers copy their config into the model directory under these names.
_CONFIG_COPIES = ("pipeline.config", "model.config", "train.config", "input.config")
_MAX_DEPTH = 3


class Scratch:
    """Where the writes go instead."""

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        #: The directories that the script believes it has deleted, and those that it has made.
        self.kept: Set[str] = set()
        self.made: Set[str] = set()
        self._began = os.stat(reporter.directory).st_mtime

    def take_back(self, model_dir: Any) -> None:
        """Removes a model directory that the script has made, since many refuse to start in one that exists.

        What is older than the dry run was moved there, and checkpoints are another process's. Both stay.
        """
        directory = os.path.abspath(os.fsdecode(model_dir))
        if directory not in self.made or _holds_checkpoints(directory):
            return
        for parent, _, names in os.walk(directory, topdown=False):
            with contextlib.suppress(OSError):
                for path in (os.path.join(parent, name) for name in names):
                    if os.lstat(path).st_mtime >= self._began:
                        os.remove(path)
                os.rmdir(parent)


def _store_in(scope: Scratch, original: Original, ledger: Ledger, model_dir: str, fs: Any) -> None:
    original(ledger, scope.reporter.directory, LOCAL)


def _record(
    scope: Scratch,
    original: Original,
    ledger: Ledger,
    kind: str,
    message: str,
    key: Optional[str] = None,
    copies: Any = (),
    **details: Any,
) -> Any:
    """Two examples with the same content are both named, and no copy is kept."""
    if key and "name" in details:
        key = content_key(key.encode(), ascii(details["name"]).encode())
    return original(ledger, kind, message, key, (), **details)


def _holds_checkpoints(directory: str, depth: int = _MAX_DEPTH) -> bool:
    fs = file_system(directory)
    try:
        names = fs.listdir(directory) if fs.stat(directory).is_dir else []
    except OSError:
        return False
    return any(name == "checkpoint" or name.endswith(".index") or ".ckpt" in name for name in names) or (
        depth > 1 and any(_holds_checkpoints(join(directory, name), depth - 1) for name in names)
    )


def _path_in(args: Any, kwargs: Any) -> str:
    path = args[0] if args else kwargs.get("path", kwargs.get("dirname", ""))
    return os.fsdecode(path)


def delete(scope: Scratch, original: Original, *args: Any, **kwargs: Any) -> Any:
    directory = _path_in(args, kwargs)
    if not _holds_checkpoints(directory):
        return original(*args, **kwargs)
    scope.kept.add(os.path.abspath(directory))
    message = "The script deletes {}, which holds checkpoints. The dry run has kept it; a real run would not."
    return scope.reporter.add("run_warning", message.format(printable(directory)))


def make_directory(scope: Scratch, original: Original, *args: Any, **kwargs: Any) -> None:
    path = pathlib.Path(os.path.abspath(_path_in(args, kwargs)))
    lineage = [str(each) for each in (path, *path.parents)]
    if scope.kept.isdisjoint(lineage) or not os.path.isdir(str(path)):
        missing = [each for each in lineage if not os.path.lexists(each)]
        original(*args, **kwargs)
        scope.made.update(missing)


def diverted(position: int, name: str, is_diverted: Callable[[str], bool] = bool) -> Original:
    """For a function that writes to the path which is its argument at ``position``, or by ``name``."""

    def replacement(scope: Scratch, original: Original, *args: Any, **kwargs: Any) -> Any:
        path = os.fsdecode(args[position] if len(args) > position else kwargs[name])
        if not is_diverted(path):
            return original(*args, **kwargs)
        target = os.path.join(scope.reporter.directory, "written-" + os.path.basename(path.rstrip("/\\")))
        if len(args) > position:
            return original(*args[:position], target, *args[position + 1 :], **kwargs)
        return original(*args, **dict(kwargs, **{name: target}))

    return replacement


def is_config_copy(path: str) -> bool:
    return os.path.basename(path) in _CONFIG_COPIES


def _replacements() -> List[Replacement]:
    return [
        Replacement(Ledger, "store_in", _store_in),
        Replacement(Ledger, "record", _record),
        Replacement(shutil, "rmtree", delete),
        Replacement(os, "mkdir", make_directory),
        Replacement(pathlib.Path, "mkdir", make_directory),  # It took its own reference when it was imported above.
    ]


#: Those that need no TensorFlow.
FILES: Patch[Scratch] = Patch(_replacements)
