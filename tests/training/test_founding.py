"""Two failures that this library was made for. Each fails on stock TensorFlow, and passes with it."""

import gzip

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests.support import FAST, all_but, estimator, failing_sessions, load, numbers_input, seen, write_records


@pytest.mark.tf14
def test_failed_to_create_session(tmp_path, monkeypatch):
    left = failing_sessions(monkeypatch, 3)
    with pytest.raises(tf.errors.InternalError, match="Failed to create session"):
        estimator(tmp_path).train(numbers_input(), steps=3)
    assert len(left) == 2
    report = rt.train(estimator(tmp_path), numbers_input(), steps=3, policy=FAST)
    assert (left, len(report.retries), seen(tmp_path)) == ([], 2, [0, 1, 2])


def test_corrupted_record_at_0(tmp_path):
    path = tmp_path / "train.record"
    write_records(path, range(8))
    path.write_bytes(gzip.compress(path.read_bytes()))

    def input_fn():
        return tf.data.TFRecordDataset(str(path)).map(load).batch(4).make_one_shot_iterator().get_next()

    specs = tf.estimator.TrainSpec(input_fn, max_steps=2), tf.estimator.EvalSpec(input_fn)
    with pytest.raises(tf.errors.DataLossError, match="corrupted record at 0"):
        tf.estimator.train_and_evaluate(estimator(tmp_path / "stock"), *specs)
    metrics, _ = rt.train_and_evaluate(estimator(tmp_path / "m"), *specs)
    assert (seen(tmp_path / "m"), metrics["count"]) == (all_but(8), 8)
