"""What the model works out from its step is a partner of the batch's rows, unless it scales them all alike."""

import contextlib

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._ledger import Ledger
from resilient_train._tf import tf
from resilient_train._training.position_files import CallPositions, Keys
from tests.support import FAST, all_but, load, write_records

TABLE = np.arange(1, 25, dtype=np.float32)


def train(tmp_path, loss_of):
    path, trained = write_records(tmp_path / "a.rec", range(12), bad=[3]), []
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        ids = tf.data.TFRecordDataset(path).map(load).batch(2).make_one_shot_iterator().get_next()["id"]
        step = tf.train.get_or_create_global_step()
        loss = loss_of(tf.cast(ids, tf.float32) * tf.Variable(1.0), step)
        update = tf.train.GradientDescentOptimizer(1e-5).minimize(loss, step)
        session.run(tf.global_variables_initializer())
        with contextlib.suppress(tf.errors.OutOfRangeError):
            while True:
                trained += session.run([ids, update])[0].tolist()
    return trained


def from_python(step):
    return tf.py_func(lambda number: TABLE[number], [step], tf.float32)


@pytest.mark.parametrize(
    "labels_of",
    [
        lambda step: tf.gather(TABLE.reshape(-1, 2), step),
        lambda step: 2 * tf.constant(TABLE)[2 * step : 2 * step + 2],
        lambda step: tf.cast(2 * step + tf.range(2, dtype=tf.int64), tf.float32),
        from_python,
    ],
)
def test_labels_that_go_by_the_step_refuse_a_skip(tmp_path, labels_of):
    with pytest.raises(rt.PairingError, match="(?s)img3.jpg.*goes by the step or a counter"):
        train(tmp_path, lambda outputs, step: tf.reduce_mean(tf.square(outputs - labels_of(step))))


@pytest.mark.parametrize(
    "factor_of",
    [
        lambda step: tf.train.exponential_decay(1.0, step, 2, 0.5),
        lambda step: tf.gather(TABLE, step),
        lambda step: tf.reshape(from_python(step), []),
    ],
)
def test_a_schedule_for_the_loss_does_not(tmp_path, factor_of):
    assert train(tmp_path, lambda outputs, step: tf.reduce_mean(outputs**2) * factor_of(step)) == all_but(12, 3)


def _in_a_map(label):
    return tf.data.Dataset.from_tensor_slices(["0", "x1", "2"]).map(tf.string_to_number).map(lambda x: (x, label()))


def _counted_in_python():
    labels = iter(TABLE)
    return tf.reshape(tf.py_func(lambda: next(labels), [], tf.float32), [])


def _in_a_runner():
    value = tf.string_to_number(tf.train.slice_input_producer([["0", "x1", "2"]], 1, False)[0])
    return tf.train.batch([value, _counted_in_python()], 2)


@pytest.mark.parametrize("source", ["python", "variable", "iterator", "runner"])
def test_labels_that_the_input_counts_or_takes_from_elsewhere_refuse_a_skip(tmp_path, source):
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        count = tf.get_variable("count", initializer=0.0, trainable=False, use_resource=True)
        others = tf.data.Dataset.from_tensor_slices(TABLE).make_one_shot_iterator()
        labels = {
            "python": _counted_in_python,
            "variable": lambda: count.assign_add(1) + 0,
            "iterator": others.get_next,
        }
        iterator = _in_a_map(labels[source]).batch(2).make_initializable_iterator() if source in labels else None
        values, labels = iterator.get_next() if iterator else _in_a_runner()
        update = tf.train.GradientDescentOptimizer(0.1).minimize(tf.Variable(1.0) * values * labels)
        session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
        session.run(iterator.initializer if iterator else [])
        with pytest.raises(rt.PairingError, match="(?s)x1.*paired by position with what"):
            coordinator = tf.train.Coordinator()
            threads = tf.train.start_queue_runners(session, coordinator)
            with coordinator.stop_on_exception():
                session.run(update)
            coordinator.request_stop()
            coordinator.join(threads)


def test_a_rank_that_is_killed_before_it_stores_a_position_still_knows_its_batches(tmp_path):
    def found_at(step):
        ledger = Ledger(FAST, str(tmp_path), role="worker-1")
        ledger.record("run_started", "")
        return CallPositions(ledger, is_of_task=True, in_lockstep=True).find(Keys(*"ab"), step, None)

    assert (found_at(0).gap, found_at(5).gap) == (0, 5)
