"""A small process beside the supervisor and its child. This file is run as a script, so it imports only the stdlib.
It runs without site-packages, which is why it reads ``/proc`` itself and not through psutil.

It ends the child if the supervisor dies, however that dies. And it is a witness: a signal that reaches it too was
sent to the whole process group, as a terminal's Ctrl-C is, so the child already has it.
"""

import collections
import contextlib
import json
import os
import shutil
import signal
import sys
from typing import DefaultDict, List

#: The signals that the supervisor passes on.
FORWARDED = [
    int(getattr(signal, name))
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGBREAK")
    if hasattr(signal, name)
]


def descendants(pid: int) -> List[int]:
    """The live processes under ``pid``, but for those that left its session on purpose. Empty without /proc."""
    children: DefaultDict[int, List[int]] = collections.defaultdict(list)
    with contextlib.suppress(OSError):
        for name in filter(str.isdigit, os.listdir("/proc") if hasattr(os, "getsid") else ()):
            with contextlib.suppress(OSError, ValueError), open("/proc/{}/stat".format(name), "rb") as file:
                state, parent, _, session = file.read().rpartition(b")")[2].split()[:4]
                if state != b"Z" and int(session) == os.getsid(pid):
                    children[int(parent)].append(int(name))
    found = children.pop(pid, [])
    for child in found:
        found.extend(children.pop(child, []))
    return found


def kill(pids: List[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def main() -> None:
    """Each line names the child and its channel, and is answered with the signals seen since the last."""
    seen: List[int] = []
    for number in FORWARDED:
        signal.signal(number, lambda number, _: seen.append(number))
    pid, directory = 0, ""
    with contextlib.suppress(OSError):
        for line in sys.stdin:
            pid, directory = json.loads(line)
            os.write(1, json.dumps([seen.pop() for _ in range(len(seen))]).encode() + b"\n")
    if pid:
        kill([pid] + descendants(pid))
    if directory:
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main()
