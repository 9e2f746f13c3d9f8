"""A file that a virus scanner or a sync client holds open can be neither replaced nor moved."""

import pytest

import resilient_train as rt
from tests.support import FAST, all_but, estimator, numbers_input, seen
from tests.training.loops import LOOPS, Job


def until_attempt(number, held):
    return FAST.replace(on_event=lambda event: event.details.get("attempt") == number and held.pop().close())


def test_a_save_is_retried_while_the_state_file_is_held_and_no_step_is_lost(tmp_path):
    held = []
    job = Job(tmp_path, steps=8, save_every=3, after_step={4: lambda: held.append((tmp_path / "checkpoint").open())})
    LOOPS["estimator"](job, until_attempt(2, held))
    assert (job.runs, seen(tmp_path)) == (8, all_but(8))
    assert [event.details["diagnosis"] for event in rt.load_report(tmp_path).retries] == ["file_locked"] * 2


@pytest.fixture
def torn(tmp_path):
    """The data file of the newest checkpoint, cut short and open."""
    estimator(tmp_path, save_every=1).train(numbers_input(), steps=3)
    with next(tmp_path.glob("model.ckpt-3.data*")).open("r+b") as file:
        file.truncate(100)
        yield file


def test_a_torn_checkpoint_is_set_aside_once_it_is_let_go(tmp_path, torn):
    report = rt.train(estimator(tmp_path), numbers_input(), max_steps=5, policy=until_attempt(2, [torn]))
    assert [event.details["diagnosis"] for event in report.retries] == ["file_locked"] * 2
    assert (len(report.of_kind("checkpoint_set_aside")), report.final_step) == (1, 5)
    assert list(tmp_path.glob("model.ckpt-3.*")) == []


def test_one_that_is_never_let_go_is_explained(tmp_path, torn):
    with pytest.raises(rt.ResilientTrainError, match=r"(?s)model\.ckpt-3.*Another program holds the file open"):
        rt.train(estimator(tmp_path), numbers_input(), max_steps=5, policy=FAST)
