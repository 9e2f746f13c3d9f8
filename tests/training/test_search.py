"""One example that decodes well, and fails in the model."""

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._input.bisection import bad_rows
from resilient_train._tf import tf
from tests.marks import thorough, thorough_except
from tests.support import (
    FAST,
    all_but,
    estimator,
    experimental,
    load,
    names,
    queue_input,
    records_input,
    seen,
    unavailable,
    write_records,
)
from tests.training.loops import LOOPS, Job


def rejects(*ids):
    """A label that the loss cannot take."""

    def spoil(features, loss):
        labels = tf.reduce_sum(tf.cast(tf.equal(tf.reshape(features["id"], [-1, 1]), [ids]), tf.int32), 1) * 9
        return loss + 1e-9 * tf.reduce_sum(tf.gather([1.0], labels))

    return spoil


def records(tmp_path, size=4, change=lambda row: row):
    path = write_records(tmp_path / "a.rec", range(24))
    return lambda: tf.data.TFRecordDataset(path).map(load).map(change).shuffle(9).repeat(2).batch(size)


def nan_at(number):
    return lambda row: dict(row, mean=tf.where(tf.equal(row["id"], number), np.nan, row["mean"]))


@pytest.mark.parametrize("count", [2, 7, 256])
def test_the_search_takes_few_runs_of_whole_batches(count):
    runs = []
    assert bad_rows(count, lambda rows: runs.append(len(rows)) or count - 2 in rows) == [count - 2]
    assert set(runs) == {count}
    assert len(runs) <= 2 * np.ceil(np.log2(count)) + 3


@pytest.mark.parametrize("fails", [lambda rows: True, lambda rows: False, lambda rows: {1, 6} <= set(rows)])
def test_where_no_single_row_is_at_fault_none_is_named(fails):
    assert bad_rows(8, fails) == []


@pytest.mark.parametrize("loop", thorough_except(LOOPS, "estimator"))
def test_the_example_is_named_and_its_batch_mates_are_trained_on(tmp_path, loop):
    LOOPS[loop](Job(tmp_path / "m", records(tmp_path), spoil=rejects(13, 14), save_every=2))
    assert seen(tmp_path / "m") == sorted(2 * all_but(24, 13, 14))
    bad = rt.load_report(tmp_path / "m").bad_examples
    assert sorted((event.details["example_name"], event.details["stage"]) for event in bad) == [
        ("img13.jpg", "model"),
        ("img14.jpg", "model"),
    ]


@pytest.mark.thorough
def test_a_lone_example_is_left_out_until_it_is_repaired(tmp_path):
    model, input_fn = estimator(tmp_path / "m", rejects(5)), records(tmp_path, size=1)
    for _ in range(2):
        assert not rt.train(model, input_fn, policy=FAST).of_kind("rollback")
    assert seen(tmp_path / "m") == sorted(4 * all_but(24, 5))
    write_records(tmp_path / "a.rec", [*range(5), 30, *range(6, 24)])
    rt.train(model, input_fn, policy=FAST)
    assert seen(tmp_path / "m").count(30) == 2


@pytest.mark.parametrize("size", [4, thorough(1)])
def test_a_nan_feature_is_named_under_an_unseeded_shuffle(tmp_path, size):
    report = rt.train(estimator(tmp_path / "m"), records(tmp_path, size, nan_at(17)), policy=FAST)
    assert [(event.details["example_name"], event.details["feature"]) for event in report.bad_examples] == [
        ("img17.jpg", "mean")
    ]
    assert seen(tmp_path / "m") == sorted(2 * all_but(24, 17))


@pytest.mark.parametrize("size", [4, thorough(1)])
def test_a_fault_of_the_model_stops_with_its_own_error(tmp_path, size):
    with pytest.raises(tf.errors.InvalidArgumentError, match="indices"):
        rt.train(estimator(tmp_path / "m", rejects(*range(24))), records(tmp_path, size), policy=FAST)
    assert not rt.load_report(tmp_path / "m").bad_examples


@pytest.mark.thorough
def test_a_sparse_feature_goes_through_the_search(tmp_path):
    def with_words(row):
        return dict(row, words=tf.SparseTensor([[0], [2]], [0, tf.cast(tf.equal(row["id"], 7), tf.int32)], [3]))

    model = estimator(
        tmp_path / "m", lambda row, loss: loss + 1e-9 * tf.reduce_sum(tf.gather([1.0], row["words"].values))
    )
    rt.train(model, records(tmp_path, change=with_words), policy=FAST)
    assert seen(tmp_path / "m") == sorted(2 * all_but(24, 7))


@pytest.mark.thorough
def test_evaluation_leaves_the_example_out_and_says_so(tmp_path):
    model, input_fn = estimator(tmp_path / "m", rejects(13)), records(tmp_path)
    with rt.protect(FAST):
        metrics = [model.evaluate(input_fn) for _ in range(2)]
    assert [(each["count"], each["skipped_examples"]) for each in metrics] == [(46, 1)] * 2
    with pytest.raises(rt.DataBudgetError, match="img13.jpg"), rt.protect(FAST.replace(strict_eval=True)):
        model.evaluate(input_fn)


@pytest.mark.thorough
def test_a_short_last_batch_is_explained_and_kept(tmp_path):
    model = estimator(
        tmp_path / "m", lambda row, loss: loss + tf.reduce_sum(tf.reshape(row["mean"], [5]) * np.arange(5.0))
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="reshape|Incompatible shapes"):
        rt.train(model, records(tmp_path, size=5), policy=FAST)
    report = rt.load_report(tmp_path / "m")
    assert "drop_remainder" in report.of_kind("warning")[0].message
    assert not report.bad_examples


@pytest.mark.parametrize("shuffles", [True, thorough(False)])
def test_an_example_of_a_generator_is_left_out_by_its_content(tmp_path, shuffles):
    def generator():
        for number in np.random.permutation(24) if shuffles else range(24):
            yield {"id": number, "mean": number / 24}

    def input_fn():
        rows = tf.data.Dataset.from_generator(generator, {"id": tf.int64, "mean": tf.float32}, {"id": [], "mean": []})
        return (rows if shuffles else rows.flat_map(tf.data.Dataset.from_tensors)).repeat(2).batch(4)

    model = estimator(tmp_path / "m", rejects(13))
    (bad,) = rt.train(model, input_fn, policy=FAST).bad_examples
    assert shuffles or bad.details["index"] == 13
    assert not rt.train(model, input_fn, policy=FAST).of_kind("rollback")
    assert seen(tmp_path / "m") == sorted(4 * all_but(24, 13))


@pytest.mark.parametrize("kind", ["window", thorough("scan")])
def test_what_a_window_or_a_scan_gives_is_searched_and_resumed_like_an_example(tmp_path, kind):
    def input_fn():
        numbers = tf.data.Dataset.range(26)
        if kind == "window":
            ids = numbers.window(3, 1, drop_remainder=True).flat_map(lambda w: w.batch(3)).map(lambda three: three[0])
        else:
            ids = numbers.skip(2).apply(experimental.scan(np.int64(0), lambda count, _: (count + 1, count)))
        return ids.map(lambda n: {"id": n, "mean": 0.5}).shuffle(9).repeat(2).batch(4)

    job = Job(tmp_path, input_fn, spoil=rejects(13), save_every=2, after_step={9: unavailable()})
    LOOPS["estimator"](job)
    assert not job.left
    assert [event.details["index"] for event in rt.load_report(tmp_path).bad_examples] == [13]
    assert seen(tmp_path) == sorted(2 * all_but(24, 13))


@pytest.mark.thorough
def test_with_several_clones_only_the_bad_example_is_left_out(tmp_path):
    path = write_records(tmp_path / "a.rec", range(24))

    def input_fn():
        files = tf.train.string_input_producer([path], 1)
        batch = tf.train.batch(load(tf.TFRecordReader().read(files)[1]), 3)
        queue = tf.FIFOQueue(2, [tf.int64, tf.float32], [[3], [3]], ["id", "mean"])
        tf.train.add_queue_runner(tf.train.QueueRunner(queue, [queue.enqueue(batch)]))
        clones = [queue.dequeue() for _ in range(2)]
        return {key: tf.concat([clone[key] for clone in clones], 0) for key in batch}

    LOOPS["slim"](Job(tmp_path / "m", input_fn, spoil=rejects(10), save_every=1))
    assert names(rt.load_report(tmp_path / "m").bad_examples) == ["img10.jpg"]
    assert seen(tmp_path / "m") == all_but(19, 10)


@pytest.mark.parametrize("kind", ["queues", "dataset"])
def test_a_session_that_only_predicts_drops_nothing(tmp_path, kind):
    path, outputs = write_records(tmp_path / "a.rec", range(12)), []
    with rt.protect(FAST, model_dir=str(tmp_path)), tf.Graph().as_default():
        if kind == "queues":
            batch = queue_input([path], threads=1)()
        else:
            batch = records_input(path)().make_one_shot_iterator().get_next()
        results = batch["id"], batch["mean"] * 2 + rejects(6)(batch, 0.0)
        with pytest.raises(tf.errors.InvalidArgumentError), tf.train.MonitoredSession() as session:
            while True:
                outputs += session.run(results)[0].tolist()
    assert outputs == [0, 1, 2, 3]
