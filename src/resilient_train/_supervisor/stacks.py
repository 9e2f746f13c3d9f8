"""Gets the stacks of a child's threads, also while one is in C code and holds the interpreter's lock."""

import faulthandler
import os
import signal
import threading
import time

from resilient_train._supervisor.channel import Channel
from resilient_train._supervisor.heartbeat import DUMPS_WANTED
from resilient_train._text import printable

#: A real-time signal where there is one, since schedulers and scripts have uses for SIGUSR1 and SIGUSR2.
SIGNAL = signal.SIGRTMIN + 7 if hasattr(signal, "SIGRTMIN") else None
_TICK_SECS = 0.2
_LOCKED_OUT_SECS = 2.0
_WAIT_SECS = 5.0


def serve(channel: Channel) -> None:
    """Makes the child answer ``collect``."""
    if SIGNAL is None:
        threading.Thread(target=_serve_without_signals, args=(channel,), name="resilient-stacks", daemon=True).start()
    else:
        faulthandler.register(SIGNAL, channel.stacks, all_threads=True)


def _serve_without_signals(channel: Channel) -> None:
    served = 0
    while True:
        # This timer runs in C. It fires only if the interpreter's lock keeps this loop from setting it again.
        faulthandler.dump_traceback_later(_LOCKED_OUT_SECS, repeat=True, file=channel.stacks)
        if served != channel.heartbeat.cells[DUMPS_WANTED]:
            served = channel.heartbeat.cells[DUMPS_WANTED]
            faulthandler.dump_traceback(channel.stacks)
        time.sleep(_TICK_SECS)


def collect(channel: Channel, pid: int) -> str:
    """The stacks as text, which is empty if the child does not answer."""
    channel.stacks.seek(0, os.SEEK_END)
    channel.heartbeat.cells[DUMPS_WANTED] += 1
    if SIGNAL is not None:
        os.kill(pid, SIGNAL)
    dump = b""
    for _ in range(int(_WAIT_SECS / _TICK_SECS)):
        time.sleep(_TICK_SECS)
        more = channel.stacks.read()
        if dump and not more:
            break
        dump += more or b""
    return printable(dump.replace(b"\r\n", b"\n"), limit=200000, keep_newlines=True)
