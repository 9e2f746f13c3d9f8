"""No input makes a run spin, and too much bad data stops it with the reason."""

import gzip
import zlib

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests.marks import thorough
from tests.support import FAST, all_but, estimator, experimental, load, names, records_input, seen, write_records


def train(tmp_path, input_fn, policy=FAST, **options):
    return rt.train(estimator(tmp_path / "model"), input_fn, policy=policy, **options)


@pytest.mark.parametrize("count", [5, thorough(300)])
@pytest.mark.parametrize("after", [lambda d: d, lambda d: d.apply(experimental.ignore_errors())])
def test_a_wrong_schema_stops_with_tensorflows_message(tmp_path, count, after):
    path = write_records(tmp_path / "a.rec", range(count))
    spec = {"id": tf.FixedLenFeature([], tf.int64), "mean": tf.FixedLenFeature([], tf.float32)}

    def input_fn():
        return after(tf.data.TFRecordDataset(path).repeat().map(lambda r: tf.parse_single_example(r, spec))).batch(2)

    with pytest.raises(rt.DataError, match="mean.*is required") as raised:
        train(tmp_path, input_fn, steps=5)
    assert isinstance(raised.value.__cause__, tf.errors.InvalidArgumentError)
    assert rt.load_report(tmp_path / "model").outcome == "stopped"


@pytest.mark.thorough
def test_too_large_a_share_stops_at_the_end_of_the_pass(tmp_path):
    path = write_records(tmp_path / "a.rec", range(100), bad=range(0, 100, 4))
    with pytest.raises(rt.DataBudgetError, match="25.0% of the examples"):
        train(tmp_path, records_input(path))
    assert len(train(tmp_path, records_input(path), FAST.replace(max_bad_fraction=0.3)).bad_examples) == 25


def test_a_budget_of_zero_names_the_first_fault(tmp_path):
    path = write_records(tmp_path / "a.rec", range(20), bad=[7, 9])
    with pytest.raises(rt.DataBudgetError, match="img7.jpg"):
        train(tmp_path, records_input(path), FAST.replace(max_bad_fraction=0))


@pytest.mark.parametrize(
    "content, what", [(b"", "empty"), (b"version https://git-lfs.github.com/spec/v1\noid sha256:1\n", "Git LFS")]
)
@pytest.mark.thorough
def test_a_file_that_is_no_tfrecord(tmp_path, content, what):
    (tmp_path / "b.rec").write_bytes(content)
    paths = [str(tmp_path / "b.rec"), write_records(tmp_path / "a.rec", range(8))]

    def endless():
        files = tf.data.Dataset.from_tensor_slices(paths[:1]).repeat()
        return files.interleave(tf.data.TFRecordDataset, 2).map(load).batch(2)

    with pytest.raises(rt.NoDataError, match="b.rec.*" + what):
        train(tmp_path, endless, steps=5)
    if content:  # It stands for half of the data.
        with pytest.raises(rt.DataBudgetError, match="(?s)Of 2 files, 1.*" + what):
            train(tmp_path, records_input(paths))
        paths += [write_records(tmp_path / "{}.rec".format(number), [number]) for number in range(8, 40)]
    assert names(train(tmp_path, records_input(paths)).unreadable_files) == ["b.rec"]
    assert seen(tmp_path / "model") == list(range(40 if content else 8))


def test_a_missing_file_stops_the_run(tmp_path):
    with pytest.raises(rt.DataError, match="gone.rec cannot be read"):
        train(tmp_path, records_input(str(tmp_path / "gone.rec"), epochs=None), steps=5)


def test_no_data_at_all_is_an_error(tmp_path):
    with pytest.raises(rt.NoDataError, match="before the first step"):
        train(tmp_path, lambda: tf.data.TFRecordDataset(tf.constant([], tf.string)).map(load).batch(2))


def test_a_filter_that_keeps_nothing_does_not_spin(tmp_path):
    path = write_records(tmp_path / "a.rec", range(200))

    def input_fn():
        return tf.data.TFRecordDataset(path).repeat().filter(lambda r: tf.equal(r, "")).map(load).batch(2)

    with pytest.raises(rt.NoDataError, match="filter has kept none"):
        train(tmp_path, input_fn, steps=5)


def test_a_record_over_the_limit_is_refused(tmp_path):
    path = write_records(tmp_path / "a.rec", range(4))
    with pytest.raises(rt.RecordTooLargeError, match="max_record_bytes"):
        train(tmp_path, records_input(path), FAST.replace(max_record_bytes=100))


def test_compression_is_recognised_for_each_file(tmp_path):
    paths = [write_records(tmp_path / "{}.rec".format(n), range(8 * n, 8 * n + 8), flip=[9]) for n in range(3)]
    for path, compress in zip(paths[1:], (gzip.compress, zlib.compress)):
        (tmp_path / path).write_bytes(compress((tmp_path / path).read_bytes()))
    train(tmp_path, lambda: tf.data.TFRecordDataset(paths, "GZIP").map(load).batch(4))
    assert seen(tmp_path / "model") == all_but(24, 9)


def specs(tmp_path):
    good, bad = write_records(tmp_path / "a.rec", range(8)), write_records(tmp_path / "e.rec", range(50), [2], [6])
    return tf.estimator.TrainSpec(records_input(good, epochs=None), 4), tf.estimator.EvalSpec(records_input(bad), None)


def test_skips_in_evaluation_stand_beside_the_metrics(tmp_path):
    metrics, _ = rt.train_and_evaluate(estimator(tmp_path / "m"), *specs(tmp_path))
    assert (metrics["count"], metrics["skipped_examples"], metrics["global_step"]) == (48, 2, 4)
    assert "leave out 2 bad examples" in rt.load_report(tmp_path / "m").of_kind("warning")[0].message


def test_an_evaluation_has_no_allowance_beyond_one_example(tmp_path):
    input_fn = records_input(write_records(tmp_path / "e.rec", range(10), [2], [6]))
    with pytest.raises(rt.DataBudgetError, match="20.0% of the examples"), rt.protect():
        estimator(tmp_path / "m").evaluate(input_fn)


def test_strict_evaluation_stops_and_keeps_the_checkpoint(tmp_path):
    with pytest.raises(rt.DataBudgetError, match="(?s)It is evaluation that failed.*strict_eval"):
        rt.train_and_evaluate(estimator(tmp_path / "m"), *specs(tmp_path), policy=rt.Policy(strict_eval=True))
    assert len(seen(tmp_path / "m")) == 16


@pytest.mark.thorough
def test_a_bug_in_evaluation_is_blamed_on_it(tmp_path):
    def broken():
        raise KeyError("metric")

    with pytest.raises(rt.EvaluationError) as raised:
        rt.train_and_evaluate(estimator(tmp_path / "m"), specs(tmp_path)[0], tf.estimator.EvalSpec(broken))
    assert isinstance(raised.value.__cause__, KeyError)
    assert len(seen(tmp_path / "m")) == 16
