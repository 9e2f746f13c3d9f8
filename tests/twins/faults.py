"""Causes the faults in faults.json, each once. Lies beside every script, which calls ``before_step``.

A fault that has fired leaves a folder ``fired-<kind>``, since a folder can be made while no file can grow.
"""

import json
import os
import resource
import signal
import threading
import time

FULL_DISK_SECS = 0.3  # From the first write that fails.

_plan = {"faults": []}
if os.path.exists("faults.json"):
    with open("faults.json") as _file:
        _plan = json.load(_file)
_steps = 0


def before_step():
    global _steps
    waiting = [(kind, at) for kind, at in _plan["faults"] if not os.path.isdir("fired-" + kind)]
    if not waiting:
        return
    kind, at = waiting[0]
    _steps += 1
    if _steps == at - 2:
        time.sleep(_plan["pause_secs"])  # Lets a save that goes by the clock fall due.
    if _steps == at:
        {"disk": _fill_disk, "lost": _lose_session, "kill": _kill, "sigterm": _terminate}[kind]()


def _fired(kind):
    global _steps
    _steps = 0
    os.mkdir("fired-" + kind)


def _kill():
    _fired("kill")
    os.kill(os.getpid(), signal.SIGKILL)


def _terminate():
    _fired("sigterm")
    with open("supervisor.pid") as file:
        os.kill(int(file.read()), signal.SIGTERM)
    time.sleep(0.5)  # Or these short steps would all be done before the signal is passed on.


def _lose_session():
    from tensorflow.python.client.session import BaseSession
    from tensorflow.python.framework.errors import UnavailableError

    def fail():
        _fired("lost")
        raise UnavailableError(None, None, "Socket closed")

    if _plan["lost_in_hook"]:
        fail()
    call, thread = BaseSession._call_tf_sessionrun, threading.current_thread()

    def fail_once(*args, **kwargs):
        if threading.current_thread() is not thread:
            return call(*args, **kwargs)
        BaseSession._call_tf_sessionrun = call
        fail()

    BaseSession._call_tf_sessionrun = fail_once


def _fill_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    signals, wakeup = os.pipe()

    def after_failed_write():
        """A handler would not run while the main thread waits for the one that saves."""
        while True:
            number = os.read(signals, 1)
            if number[0] != signal.SIGXFSZ and previous >= 0:
                os.write(previous, number)
            elif number[0] == signal.SIGXFSZ and not os.path.isdir("fired-disk"):
                _fired("disk")
                threading.Timer(FULL_DISK_SECS, resource.setrlimit, (resource.RLIMIT_FSIZE, limits)).start()

    os.set_blocking(wakeup, False)
    previous = signal.set_wakeup_fd(wakeup)
    signal.signal(signal.SIGXFSZ, lambda *_: None)
    threading.Thread(target=after_failed_write, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
