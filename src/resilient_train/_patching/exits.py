"""On Windows a killed process leaves nothing but an exit code. So a script that leaves by itself has to say so."""

import os
from typing import Any, Callable

from resilient_train._patching.patch import Original, Patch, Replacement


def _exit(report: Callable[[], None], original: Original, *args: Any, **kwargs: Any) -> None:
    report()
    original(*args, **kwargs)


EXITS: Patch[Callable[[], None]] = Patch(lambda: [Replacement(os, "_exit", _exit)] if os.name == "nt" else [])
