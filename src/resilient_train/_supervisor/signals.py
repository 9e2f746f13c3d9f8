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


class Relay:
    def __init__(self) -> None:
        #: The first signal that asked the run to end.
        self.stop_signal: Optional[int] = None
        self.terminated = False
        self._pending: List[int] = []
        self._child = (0, "")
        self._sentry: "Optional[subprocess.Popen[bytes]]" = None
        self._handlers: Dict[int, Any] = {
            number: signal.signal(number, self._receive)
            for number in reaper.RELAYED
            if signal.getsignal(number) != signal.SIG_IGN  # As under nohup. The child inherits that.
        }
        self._ask_sentry()

    @property
    def sentry_pid(self) -> int:
        return self._sentry.pid if self._sentry else 0

    def attach(self, pid: int, channel_directory: str) -> None:
        """Names a child that has just been started, and so cannot have had the signals that are pending."""
        self._child = (pid, channel_directory)
        self._ask_sentry()
        self._send([number for number in self._take() if number not in _HARMLESS])

    def detach(self) -> None:
        self._child = (0, "")
        self._ask_sentry()

    def forward(self) -> None:
        """Passes on the signals that only the supervisor got."""
        received: List[int] = []
        witnessed: List[int] = []
        while self._pending:
            time.sleep(_SETTLE_SECS)
            received += self._take()
            witnessed += self._ask_sentry()
        if received and sys.platform != "win32":
            with contextlib.suppress(OSError):
                in_group = os.getpgid(self._child[0]) == os.getpgrp()
                self._send([number for number in received if not (in_group and number in witnessed)])
        if self._sentry and self._sentry.poll() is not None:
            self._ask_sentry()

    def close(self) -> None:
        self._dismiss_sentry()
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

    def _ask_sentry(self) -> List[int]:
        """Tells the sentry of the child, and returns the signals that it has seen. Replaces one that has died."""
        for _ in range(2):
            try:
                if self._sentry is None:
                    command = [sys.executable, "-S", reaper.__file__]
                    self._sentry = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                assert self._sentry.stdin and self._sentry.stdout
                self._sentry.stdin.write(json.dumps(self._child).encode() + b"\n")
                return json.loads(self._sentry.stdout.readline().decode())
            except (OSError, ValueError):
                self._dismiss_sentry()
        return []

    def _dismiss_sentry(self) -> None:
        if self._sentry:
            self._sentry.kill()
            self._sentry.communicate()
            self._sentry = None
