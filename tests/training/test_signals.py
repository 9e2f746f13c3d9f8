"""SIGTERM and Ctrl-C, sent to real processes. As a script: ``LOOP DIRECTORY SIGNAL [stall]``."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests.marks import thorough, thorough_except
from tests.support import FAST, all_but, seen, stored
from tests.training.loops import LOOPS, Job


def with_the_hook(job, policy):
    job.estimator().train(job.input_fn, [rt.hooks.PreemptionHook(policy=policy)], max_steps=job.steps)


def main(loop, model_dir, name, stall=""):
    def during_step(ids):
        if 4 in ids:
            os.kill(os.getpid(), getattr(signal, name))
            while stall == "twice":  # The kernel makes one of two signals that are sent at once.
                os.kill(os.getpid(), getattr(signal, name))
            threading.Event().wait(None if stall else 0)
        return np.float32(1)

    def spoil(features, loss):
        return loss * tf.reshape(tf.py_func(during_step, [features["id"]], tf.float32), [])

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits "ignore".
    policy = FAST.replace(grace_secs=0.2 if stall == "stall" else 3600)
    dict(LOOPS, hook=with_the_hook)[loop](Job(model_dir, steps=400, spoil=spoil), policy)


def exit_status(*arguments):
    return subprocess.run([sys.executable, "-m", __name__, *map(str, arguments)], timeout=200).returncode


@pytest.mark.parametrize("loop", thorough_except([*LOOPS, "hook"], "slim"))
def test_sigterm_saves_and_the_next_launch_loses_no_step(tmp_path, loop):
    assert exit_status(loop, tmp_path, "SIGTERM") == 143
    assert seen(tmp_path) == all_but(5)
    assert rt.load_report(tmp_path).of_kind("preempted")[0].details["saved"]
    if loop != "hook":
        LOOPS[loop](Job(tmp_path, steps=9))
        assert seen(tmp_path) == all_but(9)


@pytest.mark.thorough
def test_ctrl_c_saves_too(tmp_path):
    assert exit_status("estimator", tmp_path, "SIGINT") in (1, -signal.SIGINT)  # As Python ends at KeyboardInterrupt.
    assert stored(tmp_path, "global_step") == 5


@pytest.mark.parametrize("name, stall, status", [("SIGTERM", "stall", 143), thorough("SIGINT", "twice", 130)])
def test_a_stalled_step_does_not_hold_the_process(tmp_path, name, stall, status):
    assert exit_status("estimator", tmp_path, name, stall) == status
    assert "without a save" in rt.load_report(tmp_path).of_kind("preempted")[0].message


def test_the_programs_own_handler_is_called_and_put_back(tmp_path):
    calls = []

    def handler(number, frame):
        calls.append(int(stored(tmp_path, "global_step")))

    before = signal.signal(signal.SIGTERM, handler)
    try:
        LOOPS["estimator"](Job(tmp_path, steps=5, after_step={3: lambda: os.kill(os.getpid(), signal.SIGTERM)}))
    finally:
        assert signal.signal(signal.SIGTERM, before) is handler
    assert (calls, stored(tmp_path, "global_step")) == ([3], 5)


if __name__ == "__main__":
    main(*sys.argv[1:])
