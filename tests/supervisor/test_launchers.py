"""SIGTERM under a launcher that would leave its tasks no time to save."""

import os
import signal
import sys

import pytest

from tests.supervisor.support import script, until

pytestmark = [pytest.mark.no_tensorflow, pytest.mark.posix]

#: Task 1 ends first. Task 0 saves only after that.
TASKS = """
    def leave(*_):
        signal.signal(15, signal.SIG_IGN)
        task == "0" and wait_for("left")
        note("saved " + task)
        first_time("left")
        sys.exit(143)
    task = os.environ["SLURM_PROCID"]
    signal.signal(15, leave)
    note(os.getppid())
    wait_for("never")
"""


def start(bench, source):
    def write_program(name, text):
        (bench.path / name).write_text("#!/bin/sh\n" + text)
        (bench.path / name).chmod(0o755)

    write_program("srun", 'exec "{}" "{}" "$@"'.format(sys.executable, script("srun")))
    write_program("scancel", 'echo "$@" > cancelled; kill $(head -n 2 notes)')
    bench.env["PATH"] = str(bench.path) + os.pathsep + bench.env["PATH"]
    bench.write(source)
    process = bench.start(script=["srun", sys.executable, "script.py"])
    until(lambda: len(bench.notes) == 2)
    return process


@pytest.mark.parametrize("receiver", ["supervisor", "tasks", "supervisor on another machine"])
def test_each_task_saves_and_none_is_relaunched(bench, receiver):
    if "another" in receiver:
        bench.write("import os, socket; socket.gethostname = lambda: str(os.getpid())", "site/sitecustomize.py", False)
        bench.env["PYTHONPATH"] = os.pathsep.join([str(bench.path / "site"), bench.env.get("PYTHONPATH", "")])
    process = start(bench, TASKS)
    for pid in map(int, bench.notes) if receiver == "tasks" else [process.pid]:
        os.kill(pid, signal.SIGTERM)
    assert (bench.finish(process).code, bench.notes[2:]) == (143, ["saved 1", "saved 0"])
    assert [path.read_text() for path in bench.path.glob("cancelled")] == ["--signal=TERM 7.0\n"] * (
        "another" in receiver
    )


def test_in_lockstep_rank_0_has_saved_before_another_is_asked_to_end(bench):
    bench.env["HOROVOD_SIZE"] = "2"
    process = start(
        bench, TASKS.replace('task == "0" and wait_for("left")', 'assert task == "0" or not first_time("left")')
    )
    process.terminate()
    assert (bench.finish(process).code, bench.notes[2:]) == (143, ["saved 0", "saved 1"])


def test_what_a_task_records_is_in_the_closing_statement(bench):
    source = """
    import resilient_train as rt
    from resilient_train._ledger import Ledger
    note("started")
    Ledger(rt.Policy()).record("bad_example", "img7.jpg is cut short.", name="img7.jpg")
    """
    result = bench.finish(start(bench, source))
    assert result.code == 0 and "1 bad example skipped: img7.jpg" in result.err, result.err
