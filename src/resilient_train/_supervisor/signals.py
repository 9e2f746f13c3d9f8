"""Takes the supervisor's signals, and sees to it that the child gets each exactly once."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from typing import Any, Dict, List, Optional

from resilient_train._supervisor import reaper

#: These two are the script's own business. Every other signal means that the run is to end.
_HARMLESS = [getattr(signal, name, None) for name in ("SIGUSR1", "SIGUSR2")]
#: A scheduler signals a job's processes one by one, and ``timeout`` signals its child and then the group.
_SETTLE_SECS = 0.1


class SignalForwarder:
    def __init__(self) -> None:
        #: The first signal that asked the run to end.
        self.stop_signal: Optional[int] = None
        self.terminated = False
        self._pending: List[int] = []
        self._child = (0, "")
        self._reaper: "Optional[subprocess.Popen[bytes]]" = None
        self._handlers: Dict[int, Any] = {
            number: signal.signal(number, self._receive)
            for number in reaper.FORWARDED
            if signal.getsignal(number) != signal.SIG_IGN  # As under nohup. The child inherits that.
        }
        self._ask_reaper()

    @property
    def reaper_pid(self) -> int:
        return self._reaper.pid if self._reaper else 0

    def attach(self, pid: int, channel_directory: str) -> None:
        """Names a child that has just been started, and so cannot have had the signals that are pending."""
        self._child = (pid, channel_directory)
        self._ask_reaper()
        self._send([number for number in self._take() if number not in _HARMLESS])

    def detach(self) -> None:
        self._child = (0, "")
        self._ask_reaper()

    def forward(self, but: int = 0) -> None:
        """Passes on the signals that only the supervisor got. ``but`` is one that the caller delivers itself."""
        received: List[int] = []
        witnessed: List[int] = []
        while self._pending:
            time.sleep(_SETTLE_SECS)
            received += [number for number in self._take() if number != but]
            witnessed += self._ask_reaper()
        if received and sys.platform != "win32":
            with contextlib.suppress(OSError):
                in_group = os.getpgid(self._child[0]) == os.getpgrp()
                self._send([number for number in received if not (in_group and number in witnessed)])
        if self._reaper and self._reaper.poll() is not None:
            self._ask_reaper()

    def close(self) -> None:
        self._stop_reaper()
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _receive(self, number: int, _: object) -> None:
        self._pending.append(number)
        self.terminated |= number == signal.SIGTERM
        if self.stop_signal is None and number not in _HARMLESS:
            self.stop_signal = number

    def _take(self) -> List[int]:
        return [self._pending.pop(0) for _ in range(len(self._pending))]

    def _send(self, numbers: List[int]) -> None:
        pid = self._child[0]  # With no child it is 0, which would stand for the whole process group.
        for number in numbers if pid and sys.platform != "win32" else ():  # There the console tells every process.
            os.kill(pid, number)

    def _ask_reaper(self) -> List[int]:
        """Tells the reaper of the child, and returns the signals that it has seen. Replaces one that has died."""
        for _ in range(2):
            try:
                if self._reaper is None:
                    command = [sys.executable, "-S", reaper.__file__]
                    self._reaper = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                assert self._reaper.stdin and self._reaper.stdout
                self._reaper.stdin.write(json.dumps(self._child).encode() + b"\n")
                return json.loads(self._reaper.stdout.readline().decode())
            except (OSError, ValueError):
                self._stop_reaper()
        return []

    def _stop_reaper(self) -> None:
        if self._reaper:
            self._reaper.kill()
            self._reaper.communicate()
            self._reaper = None
