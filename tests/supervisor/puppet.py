"""Imported by the scripts under test. It drives the link as the engine does, with no TensorFlow."""

import glob
import os
import signal
import sys
import time

from resilient_train._supervisor.link import current

link = current()


def note(text):
    with open("notes", "a") as file:
        file.write("{}\n".format(text))


def first_time(name="fault"):
    if os.path.exists(name):
        return False
    open(name, "w").close()
    return True


def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)


def die(number=None, last_words=""):
    """Without a signal, it is killed."""
    sys.stderr.write(last_words)
    if os.name != "nt":
        os.kill(os.getpid(), number or signal.SIGKILL)
    elif number == signal.SIGABRT:
        os.abort()
    else:
        import _winapi

        _winapi.TerminateProcess(_winapi.GetCurrentProcess(), 0xC0000005 if number == signal.SIGSEGV else 1)


def _checkpoints(directory):
    """As TensorFlow's own code looks, which is no look of the script's."""
    return eval("glob.glob(pattern)", {"__name__": "tensorflow", "glob": glob, "pattern": directory + "/ckpt-*"})


def _newest_step(directory):
    return max([int(path.rpartition("-")[2]) for path in _checkpoints(directory)], default=0)


def saved_step(directory="model"):
    """As ``latest_checkpoint`` gives it."""
    return link.journaled(directory, "state", lambda: _newest_step(directory), lambda step: True)


def save(step, directory="model"):
    os.makedirs(directory, exist_ok=True)
    old, path = _checkpoints(directory), "{}/ckpt-{}".format(directory, step)
    with open(path, "w") as file:
        file.write("weights {}".format(step))
    for other in set(old) - {path}:
        os.remove(other)
    link.checkpoint(path, step, [path])


def train(steps=None, directory="model", die_at=(), epoch_steps=4):
    """Saves at every step, and is killed once after each step in ``die_at``."""
    link.enter(directory, "chief-0")
    step = _newest_step(directory)
    plan = link.begin_training(directory, step, steps, None)
    if plan.done:
        return
    end = plan.target if plan.target is not None else (step if plan.start is None else plan.start) + epoch_steps
    with link.activity("training"):
        while step < end:
            step += 1
            link.stepped(step)
            save(step, directory)
            if step in die_at and first_time("died-at-{}".format(step)):
                die()
    link.end_training(step)
