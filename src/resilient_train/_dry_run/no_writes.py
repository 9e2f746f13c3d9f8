"""Holds back a dry run's ledgers, and each deletion or overwrite of a file that was there before."""

import builtins
import io
import os
import pathlib
import re
import shutil
import subprocess
from typing import Any, Callable, List, Optional

from resilient_train._dry_run.scratch import Scratch, entry, lineage
from resilient_train._files import LOCAL, is_url
from resilient_train._ledger import Ledger, content_key
from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._user_files import file_system

#: The detection API's trainers copy their config into the model directory under these names.
_CONFIG_COPIES = ("pipeline.config", "model.config", "train.config", "input.config")
#: What Python and TensorFlow call the arguments.
_PATH = ("path", "file", "name", "filename", "dirname", "logdir", "src", "oldname")
TARGET = ("dst", "target", "newname", "newpath")
#: Another program cannot be watched, so a command that is known to destroy files is not run.
_DESTRUCTIVE = re.compile(
    r"(^|[\s;&|(]|bin/)(rm|rmdir|unlink|mv|cp|rsync|truncate|del|rd|move|copy)\s|\s-delete\b"
    r"|\s\d?>>?\s*(?!/dev/)[^\s&>=]"
)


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


def _argument(args: Any, kwargs: Any, position: int, names: Any, default: Any = "") -> Any:
    return args[position] if len(args) > position else next((kwargs[n] for n in names if n in kwargs), default)


def _entry_in(args: Any, kwargs: Any) -> str:
    path, within = os.fsdecode(_argument(args, kwargs, 0, _PATH)), kwargs.get("dir_fd")
    return entry(path if within is None else os.path.join("/proc/self/fd", str(within), path))


def delete(scope: Scratch, original: Original, *args: Any, **kwargs: Any) -> Any:
    path = _entry_in(args, kwargs)
    return scope.keep(path, "deletes") if scope.is_old(path) else original(*args, **kwargs)


def make_directory(scope: Scratch, original: Original, *args: Any, **kwargs: Any) -> None:
    path = _entry_in(args, kwargs)
    if not scope.seems_deleted(path):
        missing = [each for each in lineage(path) if not (is_url(each) or os.path.lexists(each))]
        original(*args, **kwargs)
        scope.made.update(missing)


def move(scope: Scratch, original: Original, *args: Any, **kwargs: Any) -> Any:
    """A file that must stay, or that is to replace one that must, is copied. Such a directory is left where it is."""
    source, given = _entry_in(args, kwargs), _argument(args, kwargs, 1, TARGET)
    target, fs = entry(given), file_system(source)
    if not (scope.is_old(source) or scope.is_old(target)):
        scope.made.add(target)
        return original(*args, **kwargs)
    if os.path.islink(source) or fs.stat(source).is_dir:
        scope.warn("moves {} to {}".format(source, target))
    else:
        fs.copy(source, scope.for_writing(target))
    if scope.is_old(source):
        scope.keep(source, "moves")
    elif not os.path.isdir(source):
        fs.remove(source)
    return given


def diverted(position: int, where: Callable[[Scratch, Any, Any], Any], names: Any = _PATH) -> Original:
    """For a function with a path at ``position``. ``where`` gets that and the mode after it, and gives the new path."""

    def replacement(scope: Scratch, original: Original, *args: Any, **kwargs: Any) -> Any:
        path = _argument(args, kwargs, position, names, None)
        if not isinstance(path, (str, bytes, os.PathLike)) or kwargs.get("dir_fd") is not None:
            return original(*args, **kwargs)
        new = where(scope, path, _argument(args, kwargs, position + 1, ("mode", "flags"), "r"))
        new = pathlib.Path(new) if isinstance(path, pathlib.Path) else new
        if len(args) > position:
            return original(*args[:position], new, *args[position + 1 :], **kwargs)
        return original(*args, **{name: new if name in names else value for name, value in kwargs.items()})

    return replacement


def opened(scope: Scratch, path: Any, mode: Any) -> Any:
    if isinstance(mode, int):
        flags = {"x": os.O_EXCL, "w": os.O_TRUNC, "+": os.O_WRONLY | os.O_RDWR}
        mode = [letter for letter in flags if mode & flags[letter]]
    if "x" in mode and scope.is_old(entry(path)) and not scope.seems_deleted(entry(path)):
        return path
    return scope.for_writing(path, "w" in mode) if set(mode) & set("wax+") else scope.for_reading(path)


def opened_by_tensorflow(scope: Scratch, path: Any, mode: Any) -> Any:
    is_config_copy = "w" in mode and os.path.basename(os.fsdecode(path)) in _CONFIG_COPIES
    return scope.elsewhere(path) if is_config_copy else opened(scope, path, mode)


def _linked(scope: Scratch, path: Any, _: Any) -> Any:
    if not os.path.lexists(path):
        scope.made.add(entry(path))
    return scope.elsewhere(path) if scope.seems_deleted(entry(path)) else path


def _is_held(scope: Scratch, command: Any) -> bool:
    words = [command] if isinstance(command, (str, bytes, os.PathLike)) else command
    text = " ".join(map(os.fsdecode, words))
    if _DESTRUCTIVE.search(text):
        scope.warn("runs `{}`".format(text))
    return bool(_DESTRUCTIVE.search(text))


def _system(scope: Scratch, original: Original, command: Any) -> int:
    return 0 if _is_held(scope, command) else original(command)


def _start(scope: Scratch, original: Original, process: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
    if _is_held(scope, args):
        args, kwargs = "exit 0", dict(kwargs, shell=True, executable=None)
    original(process, args, *rest, **kwargs)


def _replacements() -> List[Replacement]:
    """``pathlib`` took its own references when it was imported above."""
    path, read = pathlib.Path, diverted(0, lambda scope, name, _: scope.for_reading(name))
    table: List[Any] = [
        (delete, [(shutil, "rmtree"), (os, "remove"), (os, "unlink"), (path, "unlink")]),
        (delete, [(os, "rmdir"), (path, "rmdir")]),
        (make_directory, [(os, "mkdir"), (path, "mkdir")]),
        (move, [(os, "rename"), (os, "replace"), (path, "rename"), (path, "replace")]),
        (diverted(0, opened), [(builtins, "open"), (io, "open"), (os, "open"), (path, "open")]),
        (diverted(0, lambda scope, name, _: scope.for_writing(name, truncates=False)), [(os, "truncate")]),
        (diverted(1, _linked, TARGET), [(os, "symlink")]),
        (diverted(0, _linked), [(path, "symlink_to")]),
        (read, [(os, "chmod"), (os, "utime")]),
        (_system, [(os, "system")]),
        (_start, [(subprocess.Popen, "__init__")]),
        (_store_in, [(Ledger, "store_in")]),
        (_record, [(Ledger, "record")]),
    ]
    return [Replacement(owner, name, replacement) for replacement, names in table for owner, name in names]


#: Those that need no TensorFlow.
FILES: Patch[Scratch] = Patch(_replacements)
