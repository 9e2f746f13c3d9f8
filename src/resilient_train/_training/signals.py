"""Turns SIGTERM and Ctrl-C into a request that the training loop answers between two steps."""

import _thread
import contextlib
import os
import select
import signal
import socket
import threading
import time
from typing import Any, Callable, Dict, List, Optional

from resilient_train._ledger import Ledger
from resilient_train._supervisor import lingering

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_installed: List["Signals"] = []


class Signals:
    """It acts only if the main thread installs it.

    Python runs no handler while a step blocks. So a thread learns of the signal too, and ends the process at a second
    Ctrl-C, or when the grace time is up.

    Args:
        grace_secs: The time from the signal to the exit.
        ledger: Is told of each exit.
        on_sigterm: For a hand-written loop, whose own code runs between steps. It is called in place of ``answer``
            where there is no step to wait for. Ctrl-C, and a handler of the script's, are then left alone.
    """

    def __init__(self, grace_secs: float, ledger: Ledger, on_sigterm: Optional[Callable[[], None]] = None) -> None:
        #: The signal that waits for an answer.
        self.pending: Optional[int] = None
        #: Whether there is progress to save. If not, a signal is answered at once.
        self.deferring = False
        self._grace_secs = grace_secs
        self._ledger = ledger
        self._previous: Dict[int, Any] = {}
        self._pid = os.getpid()
        self._polls = 0
        self._on_sigterm = on_sigterm
        self._is_signalled = False
        #: Whether a run that begins later may take the signals over.
        self.gives_way = on_sigterm is not None

    def install(self) -> None:
        is_taken = any(self.gives_way or not other.gives_way for other in _installed)
        if is_taken or threading.current_thread() is not threading.main_thread():
            return
        handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        self._previous = {number: old for number, old in handlers.items() if old not in (None, signal.SIG_IGN)}
        if self._on_sigterm:
            self._previous = {signal.SIGTERM: signal.SIG_DFL} if handlers[signal.SIGTERM] == signal.SIG_DFL else {}
        if not self._previous:
            return
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._previous_fd = signal.set_wakeup_fd(self._writer.fileno())
        for number in self._previous:
            signal.signal(number, self._handle)
        _installed.append(self)
        stock = [n for n, old in self._previous.items() if old in (signal.SIG_DFL, signal.default_int_handler)]
        _thread.start_new_thread(self._watch, (stock,))  # Unknown to ``threading``, since scripts join all it lists.

    def uninstall(self) -> None:
        if self in _installed and threading.current_thread() is threading.main_thread():
            _installed.remove(self)
            signal.set_wakeup_fd(self._previous_fd)
            for number, old in self._previous.items():
                if signal.getsignal(number) == self._handle:
                    signal.signal(number, old)
            self._writer.close()

    def is_pending(self) -> bool:
        self._polls += 1
        return self.pending is not None

    def answer(self, step: Optional[int] = None, saved: bool = False) -> None:
        """Does what the signal would have done. That returns only if the program has a handler of its own."""
        number, self.pending = self.pending, None
        if number is None:
            return
        message = "Got {}.{}".format(signal.Signals(number).name, " Step {:,} is saved.".format(step) if saved else "")
        self._ledger.record("preempted", message, step=step, signal=int(number), saved=saved)
        previous = self._previous.get(number)
        if callable(previous):
            previous(number, None)
        else:
            lingering.after_grace(self._grace_secs, 128 + number)
            raise SystemExit(128 + number)

    def _handle(self, number: int, frame: Any) -> None:
        if os.getpid() != self._pid:  # A fork, on a Python that has no register_at_fork.
            self.uninstall()
            os.kill(os.getpid(), number)
            return
        self.pending, self._is_signalled = number, True
        if not self.deferring:
            (self._on_sigterm or self.answer)()

    def _watch(self, stock: List[int]) -> None:
        first, deadline, polls = 0, 0.0, 0
        with self._reader:
            while True:
                if select.select([self._reader], [], [], max(0, deadline - time.monotonic()) if first else None)[0]:
                    data = self._reader.recv(1)
                    if not data:
                        return
                    if self._previous_fd >= 0:
                        with contextlib.suppress(OSError):
                            os.write(self._previous_fd, data)
                    if first == data[0] == signal.SIGINT:
                        self._force_exit(first, "at a second Ctrl-C")
                    if not first and data[0] in stock:
                        first, deadline, polls = data[0], time.monotonic() + self._grace_secs, self._polls
                elif self._goes_on(polls):
                    first = 0
                else:
                    self._force_exit(first, "when Policy.grace_secs ({:g} s) was up".format(self._grace_secs))

    def _goes_on(self, polls_at_signal: int) -> bool:
        """Whether the signal was caught, was a fork's, or went to a handler that the script has installed since."""
        if self._on_sigterm and (self._is_signalled or not self.deferring or _installed != [self]):
            return not self._is_signalled
        return self._polls > polls_at_signal + 2

    def _force_exit(self, number: int, when: str) -> None:
        message = "The process left {}, without a save. The steps since the last checkpoint are lost.".format(when)
        # The thread that is stuck may hold the ledger's lock.
        recorder = threading.Thread(target=self._ledger.record, args=("preempted", message), daemon=True)
        recorder.start()
        recorder.join(1)
        os._exit(128 + number)


def _uninstall_in_fork() -> None:
    for signals in _installed[::-1]:
        signals.uninstall()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_uninstall_in_fork)
