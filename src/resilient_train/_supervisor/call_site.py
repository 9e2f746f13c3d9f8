"""Where in the script a training call is made.

``for epoch in range(5)`` and ``for epoch in range(epochs_done, 5)`` make calls with the same arguments, but after a
relaunch only the first repeats the completed ones. The loop's variable tells them apart.
"""

import dis
import functools
import inspect
import itertools
import numbers
import os
from types import CodeType
from typing import List, NamedTuple, Tuple

_LIBRARIES = ("resilient_train", "tensorflow", "tensorflow_core", "tensorflow_estimator", "tf_slim", "absl", "runpy")


class CallSite(NamedTuple):
    #: The whole numbers among the variables of the ``for`` loops around the call.
    counters: List[int]
    #: The line in each of the script's frames.
    lines: List[int]
    #: Changes when one of those frames' files is edited.
    edition: int


def current_call_site() -> CallSite:
    counters, lines, edition = [], [], 0
    frame = inspect.currentframe()
    while frame:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            lines.append(frame.f_lineno)
            edition = max(edition, _modified_ns(frame.f_code.co_filename))
            for name in _loop_variables(frame.f_code, frame.f_lasti):
                value = frame.f_locals.get(name, frame.f_globals.get(name))
                if isinstance(value, numbers.Integral):
                    counters.append(int(value))
        frame = frame.f_back
    return CallSite(counters, lines, edition)


@functools.lru_cache(maxsize=None)  # This process runs the file as it was, whatever becomes of it.
def _modified_ns(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except (OSError, ValueError):
        return 0


@functools.lru_cache(maxsize=256)
def _loop_variables(code: CodeType, offset: int) -> Tuple[str, ...]:
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    names: List[str] = []
    for index, loop in enumerate(instructions):
        if loop.opname == "FOR_ITER" and loop.offset < offset < loop.argval:
            binding = itertools.takewhile(
                lambda each: each.opname.startswith(("STORE_", "UNPACK_")), instructions[index + 1 :]
            )
            names += [each.argval for each in binding if isinstance(each.argval, str)]
    return tuple(names)
