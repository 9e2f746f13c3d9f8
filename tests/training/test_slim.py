"""``rt.slim.train`` takes and returns what Slim's own does."""

import importlib
import shutil

import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests.support import (
    FAST,
    all_but,
    failing_sessions,
    load,
    names,
    numbers_input,
    queue_input,
    seen,
    stored,
    unavailable,
    write_records,
)
from tests.training.loops import Job, slim_graph, slim_learning, stock_slim, times, wrapped_slim

pytestmark = pytest.mark.tf14


def test_a_healthy_run_returns_the_loss_and_the_weights_of_stock(tmp_path):
    assert wrapped_slim(Job(tmp_path / "a", steps=5)) == stock_slim(Job(tmp_path / "b", steps=5))
    assert stored(tmp_path / "a", "weights").tobytes() == stored(tmp_path / "b", "weights").tobytes()
    report = rt.load_report(tmp_path / "a")
    expected = ["tf.data is not guarded on this TensorFlow"] if VERSION < (1, 12) else []
    assert [event.message.partition(":")[0] for event in report.of_kind("warning")] == expected
    assert report.fault_count == len(expected)


def test_a_finished_run_takes_no_further_step(tmp_path):
    for train, steps in ((wrapped_slim, 3), (wrapped_slim, 3), (stock_slim, 4)):
        train(Job(tmp_path, steps=3))
        assert stored(tmp_path, "global_step") == steps


def test_the_defaults_with_a_graph_that_was_built_without_protection(tmp_path, monkeypatch):
    path = write_records(tmp_path / "a.rec", range(9), bad=[4], flip=[6])
    left = failing_sessions(monkeypatch, 2)
    with slim_graph():
        loss = tf.reduce_sum(Job(tmp_path, queue_input([path], threads=2)).build())
        tf.summary.scalar("weight", tf.trainable_variables()[0][0])
        rt.slim.train(loss, str(tmp_path), policy=FAST)
    assert (left, seen(tmp_path)) == ([], all_but(9, 4, 6))
    assert names(rt.load_report(tmp_path).bad_examples) == ["img4.jpg"]


def test_a_truncated_checkpoint_is_no_generator_that_did_not_yield(tmp_path):
    wrapped_slim(Job(tmp_path, steps=4, save_every=2))
    (tmp_path / "model.ckpt-4.data-00000-of-00001").write_bytes(b"")
    with pytest.raises(RuntimeError, match="generator didn't yield"):
        stock_slim(Job(tmp_path, steps=6))
    wrapped_slim(Job(tmp_path, steps=6))
    assert seen(tmp_path) == all_but(6)


def test_a_copied_directory_leaves_the_original_alone(tmp_path):
    stock_slim(Job(tmp_path / "a", steps=2, save_every=1))
    shutil.copytree(str(tmp_path / "a"), str(tmp_path / "b"))
    before = sorted((tmp_path / "a").iterdir())
    wrapped_slim(Job(tmp_path / "b", steps=8, save_every=1))
    assert (sorted((tmp_path / "a").iterdir()), stored(tmp_path / "b", "global_step")) == (before, 8)


def test_slims_endless_loop_is_bounded(tmp_path):
    job = Job(tmp_path, steps=9, after_step={n: tf.errors.AbortedError(None, None, "gone") for n in range(1, 50)})
    with pytest.raises(rt.RetriesExhaustedError):
        wrapped_slim(job, save_interval_secs=0)  # The timer may save after a step, which would be progress.
    assert job.runs == FAST.max_attempts


def test_no_data_at_all_is_an_error(tmp_path):
    with pytest.raises(rt.NoDataError):
        wrapped_slim(Job(tmp_path, numbers_input(0)))


def test_the_saves_of_slims_timer_are_each_of_one_step(tmp_path):
    job = Job(tmp_path, steps=12, spoil=times(float("nan"), 9, 1, True), after_step={4: unavailable()})
    wrapped_slim(job, FAST.replace(save_interval_secs=0.001))
    assert (job.left, job.spoil.fired, seen(tmp_path)) == ({}, [9], all_but(12))


def test_the_init_fn_runs_only_where_there_is_no_checkpoint(tmp_path):
    calls = []
    job = Job(tmp_path, steps=6, save_every=2, after_step={3: unavailable()})
    stock_slim(job, rt.slim.train, init_fn=calls.append, policy=FAST)
    assert (len(calls), seen(tmp_path)) == (1, all_but(6))


def test_slims_own_train_op_with_check_numerics_is_rolled_back(tmp_path):
    spoil = times(float("nan"), 2, limit=1)
    with slim_graph():
        features = {"id": tf.data.Dataset.range(9).make_one_shot_iterator().get_next()}
        loss = spoil(features, tf.square(tf.get_variable("weights", initializer=1.0)))
        train_op = slim_learning().create_train_op(loss, tf.train.GradientDescentOptimizer(0.25))
        rt.slim.train(train_op, str(tmp_path), number_of_steps=4, policy=FAST)
    assert (spoil.fired, stored(tmp_path, "weights")) == ([2], 1 / 16)


def test_it_works_without_a_logdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with slim_graph():
        assert rt.slim.train(Job(tmp_path).build(), None, number_of_steps=2) > 0


def test_slims_parallel_reader_in_a_graph_that_was_built_without_protection(tmp_path):
    paths = [write_records(tmp_path / "{}.rec".format(n), range(9 * n, 9 * n + 9), [2], [12]) for n in (0, 1)]
    package = slim_learning().__name__.rpartition(".")[0]
    reading = importlib.import_module(package + ".data.parallel_reader")

    def input_fn():
        _, record = reading.parallel_read(paths, tf.TFRecordReader, num_epochs=1, num_readers=2, min_after_dequeue=2)
        return tf.train.batch(load(record), 4, 2, allow_smaller_final_batch=True)

    stock_slim(Job(tmp_path, input_fn), rt.slim.train)
    report = rt.load_report(tmp_path)
    assert seen(tmp_path) == all_but(18, 2, 12)
    assert names(report.bad_examples + report.damaged_ranges) == ["1.rec", "img2.jpg"]
