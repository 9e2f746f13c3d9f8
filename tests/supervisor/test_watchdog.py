"""What is a stall, and what is done about one."""

import os
import sys
import threading

import pytest

from resilient_train._supervisor import stacks
from resilient_train._supervisor.channel import Channel
from resilient_train._supervisor.heartbeat import (
    AWAITS_THREAD,
    BUSY_TICKS,
    IDLE_TICKS,
    STEPS,
    WARM,
    Activities,
    Heartbeat,
    Watchdog,
)
from tests.supervisor.support import RUN_HURRIED, until

pytestmark = pytest.mark.no_tensorflow


class Scene:
    """A heartbeat and its watchdog, which looks once in each second of a clock of the test's own."""

    def __init__(self, path, timeout_secs):
        self.heartbeat = Heartbeat(str(path / "heartbeat"), create=True)
        self.activities = Activities(self.heartbeat)
        self.watchdog = Watchdog(timeout_secs)
        self.now = 0
        self.computes = False
        self.activities.push("training")

    def step(self):
        self.heartbeat.cells[STEPS] += 1
        self.heartbeat.cells[WARM] = 1

    def look(self, after_secs=1):
        self.now += after_secs
        self.heartbeat.cells[BUSY_TICKS] += self.computes
        return self.watchdog.look(self.heartbeat.read(), self.now)

    def wait(self, secs):
        """The first stall within that time, as its length and whether it is a hang."""
        stall = next(filter(None, (self.look() for _ in range(secs))), None)
        return stall and stall[:2]


def test_without_a_timeout_a_stall_is_judged_by_the_runs_own_steps_and_named_once(tmp_path):
    scene = Scene(tmp_path, None)
    scene.step()
    assert scene.wait(31) is None
    scene.step()
    assert scene.wait(1000) == (300, False)
    assert scene.wait(10000) is None


@pytest.mark.parametrize(
    "timeout_secs, longest_secs, is_warm, limit",
    [(None, 1, True, 120), (None, 31, True, 300), (0, 1, True, None), (None, 1, False, None)],
    ids=["short steps", "a long one before", "turned off", "a first step"],
)
def test_an_idle_step_is_a_hang_by_default(tmp_path, timeout_secs, longest_secs, is_warm, limit):
    scene = Scene(tmp_path, timeout_secs)
    for secs in (longest_secs, 1) if is_warm else ():
        scene.step()
        scene.wait(secs)
    ends = []
    for secs in range(1, 1000):
        scene.heartbeat.cells[IDLE_TICKS] = 2 * secs
        stall = scene.look()
        ends += [secs] if stall and stall.is_hang else []
    assert ends[:2] == ([limit, 2 * limit] if limit else [])


@pytest.mark.parametrize("name", ["starting", "replaying", "saving", "evaluating", "waiting"])
def test_other_work_is_no_hang(tmp_path, name):
    scene = Scene(tmp_path, 5)
    scene.step()
    thread, scene.computes = scene.activities.push(name), name != "waiting"
    assert scene.wait(10000) is None
    scene.activities.pop(thread, name)
    assert scene.wait(100) == (50 if name == "starting" else 5, True)


def test_the_scripts_own_code_is_no_hang(tmp_path):
    scene = Scene(tmp_path, 5)
    scene.step()
    scene.activities.pop(threading.get_ident(), "training")
    scene.computes = True
    assert scene.wait(10000) is None


@pytest.mark.parametrize("name", ["starting", "replaying", "saving", "evaluating", None])
def test_other_work_that_computes_nothing_is_a_hang_unless_session_runs_end(tmp_path, name):
    scene = Scene(tmp_path, 5)
    scene.step()
    scene.activities.push(name) if name else scene.activities.pop(threading.get_ident(), "training")
    for _ in range(10):
        assert scene.wait(40) is None
        scene.activities.ran()
    assert scene.wait(1000) == (50, True)


@pytest.mark.parametrize("sign", ["blocked", "died"])
def test_a_wait_for_a_loader_gets_the_time_of_a_step(tmp_path, sign):
    scene = Scene(tmp_path, 5)
    scene.step()
    scene.activities.pop(threading.get_ident(), "training")
    scene.heartbeat.cells[AWAITS_THREAD] = sign == "blocked"
    scene.watchdog.thread_died("The loader has died." * (sign == "died"), 1)
    assert scene.wait(1000) == (5, True)


def test_a_loop_that_spins_while_it_waits_for_a_dead_loader_is_ended_too(tmp_path):
    scene = Scene(tmp_path, 5)
    scene.step(), scene.look()
    scene.activities.pop(threading.get_ident(), "training")
    scene.computes = True
    scene.watchdog.thread_died("The loader has died.", 1)
    assert scene.wait(1000) == (50, True)


def test_nothing_is_due_once_the_loop_has_closed_its_session(tmp_path):
    scene = Scene(tmp_path, 5)
    scene.step()
    scene.activities.pop(threading.get_ident(), "training")
    scene.activities.watch_own_code(False)
    assert scene.wait(10000) is None


def test_saves_on_another_thread_pause_the_count_but_do_not_hide_a_hang(tmp_path):
    scene = Scene(tmp_path, 20)
    scene.step()
    assert scene.wait(15) is None
    saver = threading.Thread(target=scene.activities.push, args=("saving",))
    saver.start(), saver.join()
    scene.computes = True
    assert scene.wait(1000) is None
    scene.activities.pop(saver.ident, "saving")
    assert scene.wait(15) == (20, True)


def test_a_first_step_gets_longer_and_twice_that_in_the_next_launch(tmp_path):
    scene = Scene(tmp_path, 5)
    assert scene.wait(1000) == (50, True)
    scene.watchdog.start(scene.now)
    assert scene.wait(1000) == (100, True)


def test_a_suspended_job_has_not_hung(tmp_path):
    scene = Scene(tmp_path, 20)
    scene.step()
    assert scene.wait(2) is None
    assert scene.look(after_secs=86400) is None


STUCK = """
    import ctypes
    def stuck_here():
        note("stuck")
        while True:
            ctypes.{}(None).sleep(100)
"""


@pytest.mark.parametrize("library", ["CDLL", "PyDLL"], ids=["lock released", "lock held"])
def test_a_hang_in_c_code_is_dumped_and_relaunched(bench, library):
    source = """
    link.enter("model", "chief-0")
    if first_time():
        with link.activity("training"):
            link.stepped(7)
            stuck_here()
    """
    assert bench.run(STUCK.format(library) + source, "--hang-timeout-secs=30", command=RUN_HURRIED).code == 0
    (stall,) = bench.report().of_kind("stall")
    assert "stuck_here" in stall.details["stacks"] and stall.details["step"] == 7
    assert bench.details("relaunch", "diagnosis") == ["hang"]


def test_without_a_timeout_the_stalled_child_is_left_to_finish(bench):
    source = """
        import threading
        def loader():
            wait_for("go")
        threading.Thread(target=loader).start()
        link.enter("model", "chief-0")
        with link.activity("training"):
            link.stepped(None)
            wait_for("go")
    """
    bench.write(source)
    process = bench.start(command=RUN_HURRIED)
    until(lambda: list(bench.path.glob("model/resilient/*supervisor*.jsonl")))
    bench.touch("go")
    result = bench.finish(process)
    assert result.code == 0 and "give --hang-timeout-secs" in result.err
    (dump,) = bench.details("stall", "stacks")
    assert "in loader" in dump and "in <module>" in dump
    assert bench.report().of_kind("relaunch") == ()


@pytest.mark.parametrize("library", ["CDLL", "PyDLL"], ids=["lock released", "lock held"])
def test_stacks_are_dumped_where_there_is_no_signal_for_it(bench, monkeypatch, library):
    source = """
    from resilient_train._supervisor import channel, stacks
    stacks.SIGNAL, stacks._LOCKED_OUT_SECS = None, {}
    stacks.serve(channel.Channel(sys.argv[1]))
    time.sleep(0.1)
    stuck_here()
    """.format(0.5 if library == "PyDLL" else 1000)
    bench.write(STUCK.format(library) + source)
    monkeypatch.setattr(stacks, "SIGNAL", None)
    channel = Channel(str(bench.temp), is_supervisor=True)
    process = bench.spawn([sys.executable, "script.py", os.fspath(bench.temp)])
    until(lambda: bench.notes)
    assert "stuck_here" in stacks.collect(channel, process.pid)
    channel.remove()
