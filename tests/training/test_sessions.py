"""Failed sessions are retried, within bounds, and the steps stay exact."""

import os

import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests.support import FAST, FailAt, estimator, failing_sessions, numbers_input, seen, stored, unavailable

pytestmark = pytest.mark.tf14


def test_steps_stay_exact_over_retries(tmp_path):
    rt.train(estimator(tmp_path), numbers_input(), steps=3)
    hook = FailAt({3: unavailable(), 7: tf.errors.AbortedError(None, None, "restarted")})
    report = rt.train(estimator(tmp_path, save_every=2), numbers_input(), [hook], 10, policy=FAST)
    assert (hook.left, report.start_step, report.final_step, report.steps_run, len(report.retries)) == (
        {},
        3,
        13,
        10,
        2,
    )
    assert seen(tmp_path) == sorted([0, 1, 2, *range(10)])


def test_a_failure_after_the_last_save_adds_no_step(tmp_path):
    hook = FailAt({4: unavailable()})
    rt.train(estimator(tmp_path, save_every=1), numbers_input(), [hook], 4, policy=FAST)
    assert (hook.left, stored(tmp_path, "global_step")) == ({}, 4)


def test_tensorflows_endless_loop_is_bounded(tmp_path):
    hook = FailAt({number: unavailable() for number in range(1, 50)})
    with pytest.raises(rt.RetriesExhaustedError, match="5 attempts") as raised:
        rt.train(estimator(tmp_path, save_checkpoints_secs=None), numbers_input(), [hook], 10, policy=FAST)
    assert hook.runs == 5
    assert isinstance(raised.value.__cause__, tf.errors.UnavailableError)


def test_a_newer_checkpoint_refills_the_attempts(tmp_path):
    hook = FailAt({number: unavailable() for number in range(2, 20, 2)})
    model = estimator(tmp_path, save_every=1)
    assert len(rt.train(model, numbers_input(), [hook], 20, policy=FAST).retries) == 9


def test_a_bug_stops_at_once_as_itself(tmp_path):
    hook = FailAt({2: ZeroDivisionError("in the hook")})
    with pytest.raises(ZeroDivisionError):
        rt.train(estimator(tmp_path), numbers_input(), [hook], 10)
    report = rt.load_report(tmp_path)
    assert (hook.runs, report.outcome, report.retries) == (2, "stopped", ())


def test_a_driver_mismatch_that_only_native_stderr_tells_stops_the_retries(tmp_path, monkeypatch, capfd):
    def complain():
        os.write(2, b"E direct_session.cc: CUDA driver version is insufficient for CUDA runtime version\n")

    left = failing_sessions(monkeypatch, 9, before=complain)
    with pytest.raises(rt.ResilientTrainError, match="Update the driver"):
        rt.train(estimator(tmp_path), numbers_input(), steps=2, policy=FAST)
    assert len(left) == 7
    assert capfd.readouterr().err.count("driver version is insufficient") == 2


def test_a_run_does_not_carry_on_without_its_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("resilient_train._tf.sessions.machine_has_gpu", lambda: True)
    monkeypatch.setattr("resilient_train._tf.sessions.has_gpu", lambda session: False)
    monkeypatch.setattr("resilient_train._training.session_creation._Process.expects_gpu", False)
    left = failing_sessions(monkeypatch, 1)
    with pytest.raises(rt.RestartRequiredError, match="has no GPU"):
        rt.train(estimator(tmp_path), numbers_input(), steps=2, policy=FAST)
    assert not left


def test_a_lost_gpu_context_asks_for_a_new_process(tmp_path):
    hook = FailAt({2: tf.errors.InternalError(None, None, "CUDA_ERROR_LAUNCH_FAILED")})
    with pytest.raises(rt.RestartRequiredError, match="resilient-train run"):
        rt.train(estimator(tmp_path), numbers_input(), [hook], 10)


def test_a_run_of_zero_steps_says_why(tmp_path):
    rt.train(estimator(tmp_path), numbers_input(), max_steps=3)
    report = rt.train(estimator(tmp_path), numbers_input(), max_steps=2)
    assert (report.steps_run, report.final_step) == (0, 3)
    assert "already at or past step 2" in str(report)


def test_an_input_that_ends_early_is_reported(tmp_path):
    assert "the input ended before step 9" in str(rt.train(estimator(tmp_path), numbers_input(4), steps=9))


@pytest.mark.parametrize("arguments", [{"steps": 0}, {"steps": 1, "max_steps": 1}])
def test_wrong_arguments_get_tensorflows_error(tmp_path, arguments):
    with pytest.raises(ValueError, match="steps"):
        rt.train(estimator(tmp_path), numbers_input(), **arguments)


@pytest.mark.skipif(VERSION < (1, 12), reason="its Estimator gives no mode")
def test_the_input_fn_gets_the_arguments_that_it_takes(tmp_path):
    given = []

    def input_fn(mode, params, config):
        given.append((mode, params, config.model_dir))
        return numbers_input(2)()

    rt.train(estimator(tmp_path), input_fn)
    assert [(mode, params, path) for mode, params, path in given] == [("train", {}, str(tmp_path))]


def test_the_callback_and_the_stored_report_get_the_same_events(tmp_path):
    events = []
    policy = FAST.replace(on_event=events.append)
    report = rt.train(estimator(tmp_path), numbers_input(), [FailAt({2: unavailable()})], 4, policy=policy)
    assert [event.message for event in events] == [event.message for event in rt.load_report(tmp_path).events]
    assert str(report) == str(rt.load_report(tmp_path)) == events[-1].message
