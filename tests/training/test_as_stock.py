"""A healthy run has stock's random draws, and saves stock's graph."""

import contextlib

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests.support import FAST, build_model, experimental, load, queue_input, seen, stored, write_records
from tests.training.loops import LOOPS, Job, stock_estimator, stock_monitored, stock_slim


def records(path):
    def noisy(row):
        return dict(row, mean=row["mean"] + tf.random_uniform([]))

    rows = tf.data.TFRecordDataset(path).map(load).shuffle(12)
    return (rows.map(noisy) if VERSION >= (1, 14) else rows).batch(4)  # Earlier, the graph's seed misses a function.


def from_initializable(path):
    iterator = records(path).make_initializable_iterator()
    tf.add_to_collection(tf.GraphKeys.TABLE_INITIALIZERS, iterator.initializer)
    return iterator.get_next()


INPUTS = {
    "one_shot": lambda path: records(path).make_one_shot_iterator().get_next(),
    "initializable": from_initializable,
    "queues": lambda path: queue_input([path], threads=1)(),
}


def with_dropout(features, loss):
    return loss * tf.reduce_mean(tf.nn.dropout(tf.ones([50]), 0.5)) * tf.get_variable("random", [])


@pytest.mark.parametrize("form", INPUTS)
@pytest.mark.parametrize("loop", ["estimator", pytest.param("slim", marks=pytest.mark.thorough), "monitored"])
def test_a_graph_seed_alone_gives_stocks_weights(tmp_path, loop, form):
    path = write_records(tmp_path / "a.rec", range(12))
    stock = {"estimator": stock_estimator, "slim": stock_slim, "monitored": stock_monitored}[loop]
    for name, train in (("stock", stock), ("ours", LOOPS[loop])):
        train(Job(tmp_path / name, lambda: INPUTS[form](path), spoil=with_dropout))
    assert seen(tmp_path / "ours") == list(range(12))
    for name in ("weights", "random"):
        np.testing.assert_array_equal(stored(tmp_path / "ours", name), stored(tmp_path / "stock", name))


@pytest.mark.tf14
@pytest.mark.parametrize("reader", ["TFRecordReader", "WholeFileReader"])
def test_a_queue_runner_rounds_as_in_stock(tmp_path, reader):
    path = write_records(tmp_path / "a.rec", range(12))

    def scaled(protection):
        with protection, tf.Graph().as_default():
            _, data = getattr(tf, reader)().read(tf.train.string_input_producer([path], shuffle=False))
            values = tf.reshape(tf.cast(tf.decode_raw(data, tf.uint8)[:300], tf.float32), [300])
            noise = tf.random_uniform([], seed=1) - tf.random_uniform([], seed=1)
            batch = tf.train.batch([(values / 255 - 0.5) * 2 * 3 + noise], 4)
            with tf.train.MonitoredSession() as session:
                return session.run(batch).tobytes()

    assert scaled(rt.protect(FAST, model_dir=tmp_path)) == scaled(contextlib.ExitStack())


@pytest.mark.parametrize("form", INPUTS)
def test_a_meta_graph_has_stocks_ops_and_its_input_runs_without_the_library(tmp_path, form):
    path = write_records(tmp_path / "a.rec", range(12))

    def exported(protection):
        with protection, tf.Graph().as_default():
            features = INPUTS[form](path)
            tf.add_to_collection("ids", features["id"])
            _, update = build_model(features)
            with tf.train.MonitoredSession() as session:
                session.run(update)
            return tf.train.export_meta_graph()

    stock, ours = exported(contextlib.ExitStack()), exported(rt.protect(FAST, model_dir=tmp_path))
    assert [node.op for node in ours.graph_def.node] == [node.op for node in stock.graph_def.node]
    assert b"PyFunc" not in ours.SerializeToString()
    with tf.Graph().as_default():
        tf.train.import_meta_graph(ours)
        with tf.train.MonitoredSession() as session:
            found = [session.run(tf.get_collection("ids")[0]) for _ in range(3)]
    assert sorted(number for batch in found for number in batch) == list(range(12))


@pytest.mark.parametrize("is_one_shot", [False, True])
def test_a_saved_iterator_goes_on_in_a_script_that_only_reads_it(tmp_path, is_one_shot):
    path = write_records(tmp_path / "a.rec", range(12), bad=[9])
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default():
        data = tf.data.TFRecordDataset(path).map(load).batch(4)
        iterator = data.make_one_shot_iterator() if is_one_shot else data.make_initializable_iterator()
        ids, saver = iterator.get_next()["id"], tf.train.Saver([experimental.make_saveable_from_iterator(iterator)])
        with tf.Session() as session:
            session.run([] if is_one_shot else iterator.initializer)
            session.run(ids)
            prefix = saver.save(session, str(tmp_path / "input"))
        with tf.Session() as session:
            session.run([] if is_one_shot else iterator.initializer)
            saver.restore(session, prefix)
            assert session.run(ids).tolist() == [4, 5, 6, 7]
            assert session.run(ids).tolist() == [8, 10, 11]


@pytest.mark.skipif(VERSION < (1, 15), reason="its guards take each example alone")
@pytest.mark.timeout(120)
@pytest.mark.thorough
@pytest.mark.skipif(VERSION < (1, 13), reason="A function cannot capture a queue.")
def test_the_end_of_a_queue_inside_a_map_ends_the_input(tmp_path):
    def numbers(protection):
        with protection, tf.Graph().as_default(), tf.Session() as session:
            queue, found = tf.FIFOQueue(9, tf.int32, [[]]), []
            iterator = tf.data.Dataset.range(9).map(lambda _: queue.dequeue() + 1).make_initializable_iterator()
            number = iterator.get_next()
            for op in (queue.enqueue_many([[1, 2, 3]]), queue.close(), iterator.initializer):
                session.run(op)
            with pytest.raises(tf.errors.OutOfRangeError):
                while True:
                    found.append(session.run(number))
            return found

    assert numbers(rt.protect(model_dir=tmp_path)) == numbers(contextlib.ExitStack()) == [2, 3, 4]


def test_two_iterators_end_together(tmp_path):
    path = write_records(tmp_path / "a.rec", range(40))

    def input_fn():
        rows = tf.data.TFRecordDataset(path).repeat(2).map(load).batch(4).prefetch(2)
        means = tf.data.Dataset.from_tensor_slices([0.5] * 80).batch(4)
        return dict(rows.make_one_shot_iterator().get_next(), mean=means.make_one_shot_iterator().get_next())

    for attempt in map(str, range(5)):
        LOOPS["estimator"](Job(tmp_path / attempt, input_fn))
        assert stored(tmp_path / attempt, "global_step") == 20


def test_a_missing_checkpoint_is_still_caught_as_the_error_that_stock_raises(tmp_path):
    with rt.protect(FAST), tf.Graph().as_default(), pytest.raises(rt.CheckpointError) as raised:
        tf.train.get_or_create_global_step()
        tf.train.MonitoredSession(tf.train.ChiefSessionCreator(checkpoint_filename_with_path=str(tmp_path / "none")))
    assert isinstance(raised.value, type(raised.value.__cause__))


def test_an_iterator_that_is_made_outside_the_device_of_its_dataset_is_guarded(tmp_path):
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default():
        with tf.device("/cpu:1"):
            data = tf.data.Dataset.from_tensor_slices(["1", "x", "3"]).map(tf.string_to_number).batch(2)
        batch = data.make_one_shot_iterator().get_next()
        with tf.Session(config=tf.ConfigProto(device_count={"CPU": 2})) as session:
            assert session.run(batch).tolist() == [1, 3]


@pytest.mark.parametrize("fault, kind", [("bad", "InvalidArgumentError"), ("flip", "DataLossError")])
@pytest.mark.parametrize("count", [1, 12])
def test_a_stop_is_caught_as_the_error_that_stock_raises(tmp_path, fault, kind, count):
    path = write_records(tmp_path / "a.rec", range(count), **{fault: [0]})
    with pytest.raises(getattr(tf.errors, kind)) as caught:
        with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
            data = tf.data.TFRecordDataset(path).map(load).filter(lambda row: row["id"] < 99)
            number = (data.take(5) if count > 1 else data).make_one_shot_iterator().get_next()["id"]
            while True:
                session.run(number)
    assert isinstance(caught.value, rt.ResilientTrainError)


@pytest.mark.skipif(VERSION < (1, 13), reason="Each of its maps takes that for the end.")
def test_a_stop_iteration_where_a_map_keeps_its_length_is_stocks_error(tmp_path):
    def stop(number):
        raise StopIteration

    with pytest.raises(tf.errors.InvalidArgumentError, match="has raised StopIteration"):
        with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
            fused = experimental.map_and_batch(lambda number: tf.py_func(stop, [number], tf.int64), 2)
            session.run(tf.data.Dataset.range(4).apply(fused).make_one_shot_iterator().get_next())
