"""The directory in which a child notes the examples that it works on, once a launch has died of a native crash.

The next launch runs each of them alone. The one that it then dies on is confirmed.
"""

import contextlib
import glob
import os
import shutil
import tempfile
from typing import Dict, Optional

VARIABLE = "RESILIENT_TRAIN_CRASH_NOTES"
#: The endings of an example's file: while it is in flight, while it is run alone, and when it has crashed that run.
IN_FLIGHT, ON_TRIAL, CONFIRMED = ".example", ".trial", ".confirmed"
#: With more, the examples are hardly the cause.
_MAX_CONFIRMED = 16


def has_crashed_before() -> bool:
    """In a child."""
    return VARIABLE in os.environ


class CrashNotes:
    """The supervisor's side."""

    def __init__(self) -> None:
        self._directory: Optional[str] = None
        self._confirmed = 0

    def after_launch(self, has_crashed: bool, environment: Dict[str, str]) -> bool:
        """Whether an example has been confirmed, which is progress."""
        if has_crashed and not self._directory:
            with contextlib.suppress(OSError):
                self._directory = environment[VARIABLE] = tempfile.mkdtemp(prefix="resilient-train-crash-")
        trials = glob.glob(os.path.join(glob.escape(self._directory), "*" + ON_TRIAL)) if self._directory else []
        is_confirmed = has_crashed and len(trials) == 1 and self._confirmed < _MAX_CONFIRMED
        for path in trials:
            with contextlib.suppress(OSError):
                os.replace(path, path[: -len(ON_TRIAL)] + (CONFIRMED if is_confirmed else IN_FLIGHT))
        self._confirmed += is_confirmed
        return is_confirmed

    def close(self) -> None:
        if self._directory:
            shutil.rmtree(self._directory, ignore_errors=True)
