"""The library's own checkpoints, between two of the script's."""

import glob
import itertools
import os

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from resilient_train._training.recovery_checkpoints import RecoveryCheckpoints
from tests import damage
from tests.marks import thorough_except
from tests.support import all_but, numbers_input, seen, stored, unavailable
from tests.training.loops import LOOPS, Job, stock_estimator, stock_monitored


@pytest.fixture(autouse=True)
def a_clock_that_goes_by_the_steps(monkeypatch):
    """Each look at it but the one after a save takes half a second. So every fourth step is saved."""
    ticks, state = itertools.count(), {"now": 0.0, "has_saved": False}
    save = RecoveryCheckpoints._save

    def clock():
        state["now"], state["has_saved"] = state["now"] if state["has_saved"] else next(ticks) / 2, False
        return state["now"]

    monkeypatch.setattr(RecoveryCheckpoints.__init__, "__defaults__", (clock,))
    monkeypatch.setattr(RecoveryCheckpoints, "_save", lambda *args: (save(*args), state.update(has_saved=True)))


def job(home, **options):
    return Job(home, numbers_input(40), **{"steps": 40, "save_every": 20, **options})


def ours(home):
    return sorted(int(name) for name in map(os.path.basename, glob.glob(str(home / "resilient" / "recovery" / "*"))))


def theirs(home):
    return sorted(path.name for path in home.glob("model.ckpt*"))


def resumed_at(home):
    return [event.details["step"] for event in rt.load_report(home).of_kind("resumed")]


def die_after(home, steps, loop="estimator"):
    with pytest.raises(ZeroDivisionError):
        LOOPS[loop](job(home, after_step={steps: ZeroDivisionError()}))


@pytest.mark.parametrize("loop", thorough_except(["estimator", "monitored"], "estimator"))
@pytest.mark.parametrize("is_in_process", [False, True])
def test_a_recovery_goes_on_from_one_and_the_scripts_own_are_stocks(tmp_path, loop, is_in_process):
    if is_in_process:
        LOOPS[loop](job(tmp_path / "m", after_step={31: unavailable()}))
    else:
        die_after(tmp_path / "m", 31, loop)
        assert ours(tmp_path / "m") == [27]
        LOOPS[loop](job(tmp_path / "m"))
    {"estimator": stock_estimator, "monitored": stock_monitored}[loop](job(tmp_path / "stock"))
    assert (resumed_at(tmp_path / "m"), seen(tmp_path / "m"), ours(tmp_path / "m")) == ([0, 27], all_but(40), [])
    assert theirs(tmp_path / "m") == theirs(tmp_path / "stock")
    assert stored(tmp_path / "m", "weights").tobytes() == stored(tmp_path / "stock", "weights").tobytes()


@pytest.mark.thorough
def test_one_of_slim_is_used(tmp_path):
    LOOPS["slim"](job(tmp_path, after_step={31: unavailable()}))
    assert 20 < resumed_at(tmp_path)[-1] <= 31 and seen(tmp_path) == all_but(40)


def test_none_is_used_once_the_user_has_gone_back_to_an_older_checkpoint(tmp_path):
    die_after(tmp_path, 31)
    tf.train.update_checkpoint_state(str(tmp_path), str(tmp_path / "model.ckpt-0"))
    LOOPS["estimator"](job(tmp_path))
    assert (resumed_at(tmp_path), seen(tmp_path)) == ([0, 0], all_but(40))


@pytest.mark.thorough
def test_none_is_used_past_the_last_step(tmp_path):
    die_after(tmp_path, 31)
    LOOPS["estimator"](job(tmp_path, steps=24))
    assert (resumed_at(tmp_path), seen(tmp_path)) == ([0, 20], all_but(24))


@pytest.mark.thorough
def test_a_damaged_one_gives_way_to_the_scripts_own(tmp_path):
    die_after(tmp_path, 31)
    damage.flip_in_file(glob.glob(str(tmp_path / "resilient" / "recovery" / "27" / "*.data*"))[0], 9)
    LOOPS["estimator"](job(tmp_path))
    assert (resumed_at(tmp_path), seen(tmp_path)) == ([0, 20], all_but(40))


@pytest.mark.thorough
def test_one_that_cannot_be_written_stops_nothing(tmp_path):
    (tmp_path / "resilient").mkdir()
    (tmp_path / "resilient" / "recovery").write_text("A file is in the way.")
    LOOPS["estimator"](job(tmp_path))
    assert seen(tmp_path) == all_but(40)
    assert ["could not be written" in event.message for event in rt.load_report(tmp_path).of_kind("warning")] == [True]
