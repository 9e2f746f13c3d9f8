"""Looks at the frames of the script that has called the library."""

import argparse
import collections
import contextlib
import inspect
import itertools
import numbers
import os
import sys
import types
from typing import Any, Dict, Iterator, Optional, Tuple, Union

_LIBRARIES = tuple(
    "resilient_train tensorflow tf_slim keras absl tenacity runpy threading contextlib importlib _pytest pluggy".split()
)
_MAX_NUMBERS = 400
#: A larger dictionary is data, such as a vocabulary.
_MAX_FIELDS = 100


def script_frames(thread: Optional[int] = None) -> Iterator[Any]:
    """Those of a thread, or of this one, from the innermost outwards and without those of libraries."""
    frame = inspect.currentframe() if thread is None else vars(sys)["_current_frames"]().get(thread)
    while frame:
        if not is_library(frame.f_globals):
            yield frame
        frame = frame.f_back


def is_library(scope: Dict[str, Any]) -> bool:
    """Whether these are the globals of a module that only runs the script's code."""
    return str(scope.get("__name__")).partition(".")[0].startswith(_LIBRARIES)


def numbers_in(frame: Any, max_depth: int = 0) -> Dict[str, Union[int, float]]:
    """Its variables, and their fields down to a depth, as JSON values. NaN is left out, since it equals nothing."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    found: Dict[str, Union[int, float]] = {}
    level = [(name, value) for name, value in list(frame.f_locals.items()) if not str(name).startswith("__")]
    for depth in range(max_depth + 1):
        for name, value in level:
            kind: Any = type(value)  # ``isinstance`` would ask the object itself, which may be a lazy module.
            if issubclass(kind, numbers.Real) and not issubclass(kind, bool) and value == value:
                found[name] = int(value) if issubclass(kind, numbers.Integral) else float(value)
        level = [
            (name + key, each) for name, value in level if depth < max_depth for key, each in _fields(value, package)
        ]
    return dict(itertools.islice(found.items(), _MAX_NUMBERS))


def _fields(value: Any, package: str) -> Iterator[Tuple[str, Any]]:
    """Of a dictionary, of a list that boxes one value, and of an object of the script's own.

    A list of numbers, such as the scores so far, has its length. That is a float, as any sum is.
    """
    kind = type(value)
    if kind in (list, collections.deque):
        with contextlib.suppress(IndexError):  # Another thread may empty it.
            yield from [("[0]", value[0])] if len(value) == 1 else []
            if not value or issubclass(type(value[-1]), numbers.Real):
                yield "'s length", float(len(value))
    elif issubclass(kind, dict) and dict.__len__(value) <= _MAX_FIELDS:
        yield from (("[{!r}]".format(key), each) for key, each in list(dict.items(value)) if type(key) is str)
    elif kind in (argparse.Namespace, types.SimpleNamespace) or is_own(kind, package):
        with contextlib.suppress(AttributeError):
            yield from (
                (".{}".format(key), each) for key, each in list(object.__getattribute__(value, "__dict__").items())
            )


def is_own(code: Any, package: str = "__main__") -> bool:
    """Whether a class, function or module is of this package, or of no installed one. A progress bar is not."""
    name = str(code.__name__ if inspect.ismodule(code) else code.__module__)
    path = str(vars(sys.modules.get(name, sys)).get("__file__") or os.__file__)
    is_installed = path.startswith(os.path.dirname(os.__file__)) or "-packages" in path
    return name.partition(".")[0] == package or not (is_installed or name.startswith(_LIBRARIES))
