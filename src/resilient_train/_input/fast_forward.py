"""Passes over records without parsing them, when there is no time to run the pipeline up to its old position."""

import threading
import time
from typing import Callable, List, Optional

from resilient_train._input.pairing import Downstream


class FastForward:
    def __init__(self) -> None:
        #: Whether the input repeats for ever, so that a record which is dropped comes again.
        self.is_endless = False
        self.dropped = 0
        self._readers: List[Callable[[], Downstream]] = []
        self._left = 0
        self._deadline = 0.0
        self._lock = threading.Lock()

    @property
    def is_on(self) -> bool:
        return self._left > 0 and time.monotonic() < self._deadline

    def add_reader(self, downstream: Callable[[], Downstream]) -> None:
        self._readers.append(downstream)

    def start(self, records: int, secs: float) -> bool:
        """Returns whether any will be dropped."""
        flows = [downstream() for downstream in self._readers]
        if self.is_endless and flows and not any(flow.meets or flow.meets_itself for flow in flows):
            self._left, self._deadline = records, time.monotonic() + secs
        return self.is_on

    def take(self, available: int, pass_size: Callable[[], Optional[int]]) -> int:
        """How many of the records that were just read to drop."""
        if not self.is_on:
            return 0
        with self._lock:
            self._left %= pass_size() or self._left + 1
            count = min(available, self._left)
            self._left -= count
            self.dropped += count
            return count
