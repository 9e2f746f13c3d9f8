"""Looks at the frames of the script that has called the library."""

import inspect
import numbers
import sys
from typing import Any, Dict, Iterator, Optional, Union

_LIBRARIES = tuple(
    "resilient_train tensorflow tf_slim keras absl tenacity runpy threading contextlib importlib _pytest pluggy".split()
)
_MAX_NUMBERS = 200


def script_frames(thread: Optional[int] = None) -> Iterator[Any]:
    """Those of a thread, or of this one, from the innermost outwards and without those of libraries."""
    frame = inspect.currentframe() if thread is None else vars(sys)["_current_frames"]().get(thread)
    while frame:
        if not str(frame.f_globals.get("__name__")).partition(".")[0].startswith(_LIBRARIES):
            yield frame
        frame = frame.f_back


def numbers_in(frame: Any) -> Dict[str, Union[int, float]]:
    """Its variables, as JSON values. NaN is left out, since it equals nothing."""
    found: Dict[str, Union[int, float]] = {}
    for name, value in list(frame.f_locals.items()):
        kind: Any = type(value)  # ``isinstance`` would ask the object itself, which may be a lazy module.
        if (
            issubclass(kind, numbers.Real)
            and not issubclass(kind, bool)
            and value == value
            and len(found) < _MAX_NUMBERS
        ):
            found[name] = int(value) if issubclass(kind, numbers.Integral) else float(value)
    return found
