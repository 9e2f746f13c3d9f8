"""Tells the supervisor's link what a relaunched script reads. It imports no TensorFlow."""

import builtins
import contextlib
import functools
import inspect
import io
import os
from typing import Any, Iterator

from resilient_train._patching.patch import Original
from resilient_train._supervisor import link


def report(path: Any) -> None:
    """Reports a read, unless it is made on behalf of this library, as all inside a protected call are."""
    if not link.current().relaunched or not isinstance(path, (str, bytes, os.PathLike)):
        return
    frame = inspect.currentframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("resilient_train.") and not module.endswith(_PASSING):
            return
        frame = frame.f_back
    link.current().read_progress(os.fsdecode(path))


#: Our modules that are on the stack while the script's own code runs or reads.
_PASSING = ("._launch", ".app", ".imports", ".patch", ".progress_reads", ".lookups")


def _open(original: Original, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if "r" in mode:
        report(file)
    return original(file, mode, *args, **kwargs)


def _list(original: Original, *args: Any, **kwargs: Any) -> Any:
    report(next(iter(args), kwargs.get("path")))
    return original(*args, **kwargs)


_REPLACED = [(builtins, "open", _open), (io, "open", _open), (os, "listdir", _list), (os, "scandir", _list)]


@contextlib.contextmanager
def reported(is_wanted: bool) -> Iterator[None]:
    """A ``Patch`` puts in functions, which unlike built-in ones turn into methods where a class holds them."""
    with contextlib.ExitStack() as stack:
        for owner, name, replacement in _REPLACED if is_wanted else ():
            original = getattr(owner, name)
            stack.callback(setattr, owner, name, original)
            setattr(owner, name, functools.update_wrapper(functools.partial(replacement, original), original))
        yield
