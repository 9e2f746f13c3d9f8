"""Runs that would never end, or would fail hours later, are stopped or warned of early. Their healthy kin are not."""

import itertools
import os

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests.support import estimator, numbers_input, queue_input, records_input, write_records


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def warnings():
    return [event.message for event in rt.load_report("model").of_kind("warning")]


def with_train_op(make):
    def model_fn(features, mode):
        loss = tf.square(tf.get_variable("w", []) - tf.reduce_mean(features["mean"]))
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=make(loss))

    return tf.estimator.Estimator(model_fn, "model")


def without_step(loss):
    return tf.train.GradientDescentOptimizer(0.1).minimize(loss)


class StopAfter(tf.train.SessionRunHook):
    def __init__(self, runs):
        self.left = runs

    def after_run(self, run_context, run_values):
        self.left -= 1
        if not self.left:
            run_context.request_stop()


def test_a_global_step_that_nothing_moves_stops_an_endless_run():
    with pytest.raises(rt.ResilientTrainError, match="global step is still 0 after 100 runs"):
        rt.train(with_train_op(without_step), numbers_input(), max_steps=20)


@pytest.mark.parametrize("count, hooks", [(150, list), (None, lambda: [StopAfter(150)])], ids=["input", "hook"])
def test_it_is_a_warning_where_something_else_can_end_the_run(count, hooks):
    rt.train(with_train_op(without_step), numbers_input(count), hooks(), max_steps=20)
    assert ["global step is still 0" in message for message in warnings()] == [True]


def test_a_global_step_that_moves_seldom_is_left_alone():
    def accumulating(loss):
        runs, step = tf.assign_add(tf.Variable(0, trainable=False), 1), tf.train.get_global_step()
        return tf.assign_add(step, tf.cast(tf.equal(runs % 150, 0), tf.int64))

    assert rt.train(with_train_op(accumulating), numbers_input(), max_steps=1).final_step == 1
    assert not warnings()


def both(eval_input, steps=None, **options):
    specs = tf.estimator.TrainSpec(numbers_input(), 2), tf.estimator.EvalSpec(eval_input, steps, **options)
    return rt.train_and_evaluate(estimator("model"), *specs)


@pytest.mark.parametrize("make", [records_input, queue_input])
def test_an_endless_evaluation_is_refused_before_training(make):
    with pytest.raises(rt.EvaluationError, match="endless"):
        both(make([write_records("a.rec", range(4))], epochs=None))
    assert tf.train.latest_checkpoint("model") is None


def test_so_is_a_single_call_of_evaluate():
    with pytest.raises(rt.EvaluationError, match="endless"), rt.protect():
        estimator("model").train(numbers_input(1)).evaluate(numbers_input())


@pytest.mark.parametrize(
    "end",
    [lambda data: data.take(3), lambda data: tf.data.Dataset.zip((data, tf.data.Dataset.range(3))).map(lambda a, _: a)],
    ids=["take", "zip"],
)
def test_a_repeat_that_something_ends_is_evaluated(end):
    assert both(lambda: end(numbers_input()()))[0]["count"] == 3
    assert not warnings()


def test_a_hook_may_end_an_endless_evaluation():
    assert both(numbers_input(), hooks=[StopAfter(5)])[0]["count"] == 5


def serving_input():
    features = {"id": tf.placeholder(tf.int64, [None])}
    return tf.estimator.export.ServingInputReceiver(features, features)


@pytest.mark.parametrize(
    "eval_input, options",
    [
        (records_input(["absent.rec"]), dict),
        (queue_input(["absent.rec"]), dict),
        (lambda: open("absent.rec"), dict),
        (numbers_input(1), lambda: {"exporters": tf.estimator.FinalExporter("e", serving_input, {"a": "absent.rec"})}),
    ],
    ids=["dataset", "queue", "python", "asset"],
)
def test_a_file_that_evaluation_or_export_will_miss_is_named_before_training(eval_input, options):
    with pytest.raises(rt.ResilientTrainError):
        both(eval_input, 1, **options())
    before = itertools.takewhile(lambda event: event.kind != "resumed", rt.load_report("model").events)
    assert [event for event in before if "going to fail" in event.message and "absent.rec" in event.message]


def test_a_directory_that_tensorflow_takes_for_a_pattern_is_not_trained_over():
    report = rt.train(estimator("net[8,4]"), numbers_input(), max_steps=2)
    assert "square brackets" in report.of_kind("warning")[0].message
    with pytest.raises(rt.CheckpointError, match="rather than start from step 0"):
        rt.train(estimator("net[8,4]"), numbers_input(), max_steps=4)
    assert os.path.exists("net[8,4]/model.ckpt-2.index")
