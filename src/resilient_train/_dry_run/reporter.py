"""The child's end of the link to its parent."""

import contextlib
import os
import sys
import time
from typing import List, NoReturn

from resilient_train._dry_run.state import State
from resilient_train._supervisor import reaper
from resilient_train._text import worded

_INTERVAL_SECS = 0.25


class Reporter:
    """``directory`` is a temporary one of the parent's."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.batches = 0
        self._trainer = ""
        self._findings: List[List[str]] = []
        self._protection: List[str] = []
        self._written_at = 0.0

    def begin(self, trainer: str) -> None:
        self._trainer = trainer
        self._state().write(self.directory)

    def brief(self, lines: List[str]) -> None:
        self._protection = list(map(worded, lines))

    def count_batch(self) -> None:
        self.batches += 1
        if time.monotonic() - self._written_at > _INTERVAL_SECS:
            with contextlib.suppress(PermissionError):  # On Windows, while the parent reads.
                self._state().write(self.directory)
            self._written_at = time.monotonic()

    def add(self, kind: str, message: str, place: str = "") -> None:
        self._findings.append([kind, place, message])

    def end(self, refusal: str = "") -> NoReturn:
        """No exception would do: the script may catch it and train again, or save in a ``finally``."""
        self._state()._replace(has_ended=True, refusal=refusal).write(self.directory)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        reaper.kill(reaper.descendants(os.getpid()))
        os._exit(0)

    def _state(self) -> State:
        return State(self._trainer, self.batches, self._findings, protection=self._protection)
