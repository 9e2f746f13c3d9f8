"""The child process, its stderr, and the processes that it leaves behind."""

import contextlib
import ctypes
import os
import subprocess
import sys
import threading
import time
from typing import Dict, List

from resilient_train._supervisor import sentry

_TAIL_BYTES = 64 << 10
_PR_SET_CHILD_SUBREAPER = 36


class Tee:
    """Copies a pipe to stderr as it comes, and remembers the end."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        #: The number of bytes so far, and the last of them. One value, so that another thread sees them agree.
        self._seen = (0, b"")
        self._is_writing = False
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    @property
    def position(self) -> int:
        return self._seen[0]

    def text_since(self, position: int) -> str:
        total, tail = self._seen
        return tail[max(0, len(tail) - (total - position)) :].decode("utf-8", "replace")

    def drain(self) -> None:
        """Waits for the last words however slowly they are read, but not for a daemon that has inherited the pipe."""
        limit, idle_ticks = self.position + (2 << 20), 0
        while self._thread.is_alive() and idle_ticks < 20 and self.position < limit:
            self._thread.join(0.05)
            idle_ticks += not self._is_writing

    def _copy(self) -> None:
        for chunk in iter(lambda: os.read(self._descriptor, _TAIL_BYTES), b""):
            self._is_writing = True
            self._seen = (self._seen[0] + len(chunk), (self._seen[1] + chunk)[-_TAIL_BYTES:])
            while chunk:
                try:
                    chunk = chunk[os.write(2, chunk) :]
                except BlockingIOError:
                    time.sleep(0.01)
                except OSError:
                    break  # Nobody reads it any more, which is no reason to hold up training.
            self._is_writing = False
        os.close(self._descriptor)


class Child:
    """It stays in the supervisor's process group, so the terminal, job control and debuggers work as without one."""

    def __init__(self, command: List[str], environment: Dict[str, str]) -> None:
        if sys.platform == "linux":
            with contextlib.suppress(OSError, AttributeError):  # Orphans then come to this process, to be ended.
                ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._strangers = sentry.descendants(os.getpid())
        reader, writer = os.pipe()
        self.stderr = Tee(reader)
        try:
            # What the shell has opened for the script stays open. Python's own files are never inherited.
            self.process = subprocess.Popen(command, env=environment, stderr=writer, close_fds=False)
        finally:
            os.close(writer)

    def reap_orphans(self, sentry_pid: int) -> None:
        if sys.platform == "linux":
            with contextlib.suppress(ChildProcessError):
                while True:
                    dead = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                    if dead is None or dead.si_pid in (self.process.pid, sentry_pid):
                        return
                    os.waitpid(dead.si_pid, 0)

    def finish(self, sentry_pid: int) -> int:
        """Ends the child if it lives, and what it has started, which may hold a GPU or a port. Returns its status."""
        self.process.kill()
        status = self.process.wait()
        for _ in range(40):
            left = [pid for pid in sentry.descendants(os.getpid()) if pid not in self._strangers + [sentry_pid]]
            if not left:
                break
            sentry.kill(left)
            time.sleep(0.05)
        self.reap_orphans(sentry_pid)
        self.stderr.drain()
        return status
