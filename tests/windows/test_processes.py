"""How a supervised process ends, and what it leaves."""

import _winapi
import contextlib
import sys

import pytest

from tests.supervisor.support import PATIENCE_SECS, until

WITH_HELPER = """
    import subprocess
    link.enter("model", "chief-0")
    link.stepped(1)
    if first_time():
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        note("{} {}".format(os.getpid(), helper.pid))
        wait_for("never")
"""


@contextlib.contextmanager
def script_and_helper(bench):
    """Handles of the two processes, once both run."""
    until(lambda: bench.notes)
    handles = [_winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, int(pid)) for pid in bench.notes[0].split()]
    yield handles
    for handle in handles:
        assert _winapi.WaitForSingleObject(handle, PATIENCE_SECS * 1000) == _winapi.WAIT_OBJECT_0
        _winapi.CloseHandle(handle)


@pytest.mark.parametrize("code", [1, 0xFFFFFFFF], ids=["taskkill", "Stop-Process"])
def test_a_terminated_child_is_relaunched_and_its_own_children_end(bench, code):
    bench.write(WITH_HELPER)
    supervisor = bench.start()
    with script_and_helper(bench) as (script, _):
        _winapi.TerminateProcess(script, code)
    result = bench.finish(supervisor)
    assert (result.code, bench.details("relaunch", "diagnosis")) == (0, ["killed"]), result.err
    assert "was terminated with code " + ("1" if code == 1 else "0xFFFFFFFF") in result.err


def test_a_terminated_supervisor_takes_them_all_with_it(bench):
    bench.write(WITH_HELPER)
    supervisor = bench.start()
    with script_and_helper(bench):
        supervisor.kill()


@pytest.mark.parametrize("leave", ["sys.exit(1)", "os._exit(1)"])
def test_a_script_that_leaves_with_the_same_code_is_not_relaunched(bench, leave):
    result = bench.run("note('launch'); link.stepped(1); " + leave)
    assert (result.code, bench.notes) == (1, ["launch"])
    assert "terminated" not in result.err and "killed" not in result.err


@pytest.mark.parametrize(
    "code, words, launches",
    [
        (0xE06D7363, "0xE06D7363 (unhandled C++ exception)", 2),
        (0xC0000094, "0xC0000094 (integer division by zero)", 2),
        (0xC0000006, "0xC0000006 (in-page error)", 2),
        (0xC0000017, "0xC0000017 (no memory)", 1),
        (0xC0001234, "0xC0001234", 1),
    ],
)
def test_a_crash_code_is_named_and_passed_on(bench, code, words, launches):
    source = "import _winapi; note('launch'); _winapi.TerminateProcess(_winapi.GetCurrentProcess(), {})".format(code)
    result = bench.run(source, "--max-attempts=2")
    assert (result.code, len(bench.notes)) == (code, launches)
    assert words in result.err


def test_a_redirected_stderr_gets_the_bytes_that_it_would_get_from_python(bench):
    bench.write(
        r"import os, sys; print('caf\xe9 \u0416', file=sys.stderr); os.write(2, b'\xd0\x96\x81\n')", puppet=False
    )
    alone = bench.spawn([sys.executable, "-u", "script.py"]).communicate()[1]
    assert alone.startswith(b"caf") and alone in bench.start().communicate()[1]


def test_relaunch_arguments_keep_their_backslashes(bench):
    source = "note('|'.join(sys.argv[1:])); first_time() and os.abort()"
    assert bench.run(source, r'--relaunch-args=--from=C:\runs\new "D:\two words"').code == 0
    assert bench.notes == ["", r"--from=C:\runs\new|D:\two words"]


def test_a_script_can_clear_its_directory_and_no_lock_is_left(bench):
    source = """
        import shutil
        train(2)
        shutil.rmtree("model")
        os.mkdir("model")
    """
    result = bench.run(source, "--model-dir=model")
    assert result.code == 0, result.err
    assert list(bench.path.rglob("*.lock")) == []
