"""The numbers that a script holds when it makes a step. They show whether a restart has come back to where it was."""

import math
import os
import threading
from typing import Any, Dict, List, Optional

import numpy as np

from resilient_train._frames import numbers_in, script_frames
from resilient_train._ledger import content_key
from resilient_train._tf.run_calls import RunCall

Values = Dict[str, Any]
_FED = "the fed "
#: As in ``self.schedule.step``.
_FIELD_DEPTH = 2


class ScriptState:
    """Of one session. Its values are noted at the first step, at each save, and at the step after that."""

    def __init__(self) -> None:
        #: At the first step of the launch that began the training, and at the last step that was noted.
        self.first: Optional[Values] = None
        self.now: Values = {}
        self.is_due = True
        self._call: Optional[RunCall] = None
        #: The one that makes the steps.
        self.thread: Optional[int] = None

    def note_step(self, call: RunCall, has_frames: bool) -> bool:
        """Before each step. True if its values have been noted."""
        self._call = call._replace(session=None)
        if not self.is_due:
            return False
        self.thread, self.is_due = threading.get_ident() if has_frames else None, False
        self.now = self.values(call.session)
        return True

    def values(self, session: Any) -> Values:
        """Those in the frames of the thread that makes the steps, and the feeds of the last step."""
        found = in_frames(self.thread) if self.thread else {}
        for tensor, value in self._call._replace(session=session).flat_feeds().items() if self._call else ():
            array = np.asarray(value)
            if array.dtype.kind in "iuf":
                is_number = not array.ndim and not np.isnan(array)
                found[_FED + tensor.op.name] = array.item() if is_number else content_key(array.tobytes())
        return found


def in_frames(thread: Optional[int] = None) -> Values:
    return {
        "{} in {}, {}".format(name, os.path.basename(each.f_code.co_filename), each.f_code.co_name): value
        for each in script_frames(thread)
        for name, value in numbers_in(each, _FIELD_DEPTH).items()
    }


def has_fed_changed(first: Values, later: Values) -> bool:
    """Whether the script feeds a number that it works out, such as a rate. Batches differ anyway."""
    numbers = (name for name, value in later.items() if name.startswith(_FED) and not isinstance(value, str))
    return any(first.get(name) != later[name] for name in numbers)


def has_fed(values: Values) -> bool:
    return any(name.startswith(_FED) for name in values)


def reset(stored: Dict[str, Any], now: Values) -> Values:
    """The values that are as at the first step, and were not at the checkpoint, each with what it was there."""
    first, saved = stored.get("first") or {}, stored.get("next") or stored.get("saved") or {}
    recurring = () if stored.get("next") else stored.get("recurring", ())

    def is_sum(name: str) -> bool:
        """A float from 0 is a sum for the log, unless the script chooses when to save."""
        is_zero = isinstance(first[name], float) and not first[name]
        return is_zero and not (name.startswith(_FED) or stored.get("chooses_saves"))

    return {
        name: saved[name]
        for name, value in now.items()
        if name in saved and first.get(name) == value != saved[name] and name not in recurring and not is_sum(name)
    }


def describe(lost: Values, now: Values) -> List[str]:
    def shown(value: Any) -> str:
        return "{:g}".format(value) if isinstance(value, float) and math.isfinite(value) else str(value)

    return [
        name + " holds the first batch again"
        if isinstance(old, str)
        else "{} is {}, and was {}".format(name, shown(now[name]), shown(old))
        for name, old in sorted(lost.items())
    ]
