"""Signals reach the child once, and nothing outlives the supervisor."""

import fcntl
import os
import pty
import signal
import termios

import pytest

from tests.supervisor.support import RUN_HURRIED, is_alive, until

pytestmark = pytest.mark.no_tensorflow

# The supervisor passes signals on in order, so any second SIGINT would arrive before the SIGUSR1 that ends this.
LISTENER = """
    signal.signal(signal.SIGINT, lambda *_: note("SIGINT"))
    signal.signal(signal.SIGUSR1, lambda *_: first_time("go"))
    link.stepped(1)
    note(input())
    wait_for("go")
    os.abort()
"""


@pytest.mark.parametrize("sender", ["terminal", "kill", "killpg"])
def test_ctrl_c_arrives_once_and_a_crash_after_it_is_not_relaunched(bench, sender):
    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    keyboard, terminal = pty.openpty()
    bench.write(LISTENER)
    process = bench.start(stdin=terminal, preexec_fn=take_terminal)
    os.write(keyboard, b"typed\n")
    until(lambda: bench.notes)
    if sender == "terminal":
        os.write(keyboard, b"\x03")
    else:
        getattr(os, sender)(process.pid, signal.SIGINT)
    until(lambda: "SIGINT" in bench.notes)
    process.send_signal(signal.SIGUSR1)
    result = bench.finish(process)
    os.close(keyboard), os.close(terminal)
    assert (result.code, bench.notes) == (134, ["typed", "SIGINT"])
    assert "not relaunched" in result.err


def test_sigterm_lets_the_child_save_and_its_code_is_passed_on(bench):
    bench.write("signal.signal(15, lambda *_: (note('saved'), sys.exit(143))); note('up'); wait_for('never')")
    process = bench.start()
    until(lambda: bench.notes)
    process.terminate()
    assert (bench.finish(process).code, bench.notes) == (143, ["up", "saved"])


def test_a_child_that_ignores_sigterm_is_killed_after_the_grace_time(bench):
    bench.write("signal.signal(15, signal.SIG_IGN); train(1); note('up'); wait_for('never')")
    process = bench.start("--grace-secs=10", command=RUN_HURRIED)
    until(lambda: bench.notes)
    process.terminate()
    result = bench.finish(process)
    assert (result.code, bench.notes) == (137, ["up"])
    assert "grace time of 10 s" in result.err
    assert "wait_for" in bench.details("warning", "stacks")[0]


def test_sigterm_ends_the_wait_between_launches(bench):
    bench.write("note('launch'); os.abort()")
    process = bench.start("--backoff-secs=1000", "--max-backoff-secs=1000")
    assert any(b"Relaunching in" in line for line in iter(process.stderr.readline, b""))
    process.terminate()
    assert (bench.finish(process).code, bench.notes) == (143, ["launch"])


def test_a_killed_supervisor_takes_the_child_and_its_workers_along(bench):
    source = """
        import ctypes
        os.fork()
        note(os.getpid())
        ctypes.PyDLL(None).sleep(100)
    """
    bench.write(source)
    process = bench.start()
    until(lambda: len(bench.notes) == 2)
    assert all(map(is_alive, bench.notes))
    process.kill()
    until(lambda: not any(map(is_alive, bench.notes)) and not list(bench.temp.iterdir()))


def test_the_workers_of_a_dead_child_are_gone_before_the_relaunch(bench):
    source = """
        if first_time():
            worker = os.fork() or time.sleep(100)
            note(worker)
            os.abort()
        print(os.path.exists("/proc/" + open("notes").read().strip()))
    """
    assert bench.run(source)[:2] == (0, "False\n")


def test_a_job_that_is_left_running_at_a_good_end_finishes_and_can_write_to_stderr(bench):
    bench.write("wait_for('go'); print('uploaded', file=sys.stderr, flush=True); note('done')", "upload.py")
    bench.write("import subprocess; subprocess.Popen([sys.executable, 'upload.py'])")
    process = bench.start()
    assert process.wait() == 0
    bench.touch("go")
    assert (bench.finish(process).err.splitlines()[-1], bench.notes) == ("uploaded", ["done"])


def test_a_thread_that_never_ends_does_not_keep_a_stopped_run_alive(bench):
    source = """
        import threading, resilient_train
        threading.Thread(target=wait_for, args=("never",), name="loader").start()
        raise resilient_train.NonFiniteError("The loss is nan.")
    """
    result = bench.run(source, "--grace-secs=0")
    assert result.code == 1 and "without waiting for loader" in result.err
