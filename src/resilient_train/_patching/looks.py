"""Tells the journal of a relaunch that the script reads what an earlier launch has written.

Such a script may leave out its completed calls by itself. The patches are in only where calls are going to be skipped.
"""

import builtins
import contextlib
import inspect
import os
from typing import Any, ContextManager

from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._supervisor import link


def report(path: Any) -> None:
    """Unless it is TensorFlow or this library that reads, for its own ends."""
    frame: Any = inspect.currentframe()
    while frame and str(frame.f_globals.get("__name__")).startswith(("resilient_train._patching", "glob", "pathlib")):
        frame = frame.f_back
    is_script = frame and not str(frame.f_globals.get("__name__")).startswith(
        ("resilient_train", "tensorflow", "importlib")
    )
    if is_script and _LOOKS.scope and isinstance(path, (str, os.PathLike)):
        link.current().read_progress(os.fsdecode(path))


def _open(scope: bool, original: Original, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if "r" in mode:
        report(file)
    return original(file, mode, *args, **kwargs)


def _list(scope: bool, original: Original, *args: Any, **kwargs: Any) -> Any:
    for path in [*args, *kwargs.values()][:1]:
        report(path)
    return original(*args, **kwargs)


_LOOKS: Patch[bool] = Patch(
    lambda: [Replacement(builtins, "open", _open), Replacement(os, "listdir", _list), Replacement(os, "scandir", _list)]
)


def reported(is_wanted: bool) -> ContextManager[Any]:
    return _LOOKS.active(True, all_threads=True) if is_wanted else contextlib.ExitStack()
