"""A failed save is tried again in place. The limit on a file's size makes it fail for real."""

import contextlib
import signal

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests.marks import thorough_among
from tests.support import FAST, all_but, estimator, numbers_input, seen, stored
from tests.training.loops import LOOPS, Job

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.tf14


class Limit:
    def __init__(self):
        self.before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def set(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, self.before[1]))

    def lift(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, self.before)


@pytest.fixture
def limit():
    with contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGXFSZ, signal.signal(signal.SIGXFSZ, signal.SIG_IGN))
        limit = Limit()
        stack.callback(limit.lift)
        yield limit


def large(features, loss):
    tf.get_variable("ballast", [1 << 20], initializer=tf.random_normal_initializer(), trainable=False)
    return loss


def litter(model_dir):
    return [path.name for path in model_dir.iterdir() if "temp" in path.name or "tmp" in path.name]


@pytest.mark.parametrize("loop", thorough_among(LOOPS, "monitored"))
def test_a_save_is_retried_without_losing_a_step(tmp_path, limit, loop):
    (tmp_path / "model.ckpt-9_temp_abc").mkdir()
    policy = FAST.replace(on_event=lambda event: event.details.get("attempt") == 2 and limit.lift())
    job = Job(tmp_path, steps=8, save_every=3, spoil=large, after_step={4: limit.set})
    LOOPS[loop](job, policy)
    assert (job.runs, seen(tmp_path)) == (8, all_but(8))
    assert [event.details["diagnosis"] for event in rt.load_report(tmp_path).retries] == ["disk_full"] * 2
    assert litter(tmp_path) == ["model.ckpt-9_temp_abc"]


@pytest.mark.parametrize("loop", thorough_among(LOOPS, "monitored"))
def test_a_run_whose_final_save_fails_is_a_failure(tmp_path, limit, loop):
    with pytest.raises(rt.CheckpointError, match="Free some space"):
        LOOPS[loop](Job(tmp_path, steps=6, save_every=4, spoil=large, after_step={6: limit.set}))
    assert rt.load_report(tmp_path).outcome == "stopped"
    assert stored(tmp_path, "global_step") < 6
    assert not litter(tmp_path)


def test_stock_takes_that_for_the_end_of_the_data_and_the_hook_does_not(tmp_path, limit):
    def train(name, hooks):
        job = Job(tmp_path / name, after_step={2: limit.set})
        limit.lift()
        estimator(tmp_path / name, large, 4).train(numbers_input(), job.hooks() + hooks, steps=20)

    with pytest.raises(rt.CheckpointError):
        train("hooked", [rt.hooks.CheckpointGuardHook(policy=FAST)])
    with contextlib.suppress(tf.errors.OpError):
        train("stock", [])
    assert stored(tmp_path / "stock", "global_step") < 20
