"""The entry points which a skip could spoil a run without a word."""

import contextlib

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._input.dataset_ops import OPS
from resilient_train._tf import tf
from tests.support import (
    FAST,
    all_but,
    drain,
    estimator,
    experimental,
    ids_in,
    load,
    lookup,
    parse,
    write_records,
)

Dataset = tf.data.Dataset


def run(input_fn, policy=FAST, **options):
    return drain(rt.guard_input_fn(input_fn, policy=policy), **options)


def through_python(function):
    return lambda number: tf.reshape(tf.py_func(function, [number], tf.int64), [])


def test_zip_drops_the_whole_tuple(tmp_path):
    path = write_records(tmp_path / "a.rec", range(12), bad=[3, 4])
    pairs, _ = run(
        lambda: Dataset.zip((tf.data.TFRecordDataset(path).map(load), Dataset.range(12).map(lambda n: n + 0)))
    )
    assert [(features["id"], label) for features, label in pairs] == [(n, n) for n in all_but(12, 3, 4)]


@pytest.mark.parametrize("fault", [{"bad": [3]}, {"flip": [3]}])
@pytest.mark.parametrize("meeting", ["zip", "iterators"])
def test_a_skip_that_would_shift_the_labels_stops_the_run(tmp_path, fault, meeting):
    path = write_records(tmp_path / "a.rec", range(12), **fault)

    def input_fn():
        images, labels = tf.data.TFRecordDataset(path).map(load).batch(2), Dataset.range(12).batch(2)
        if meeting == "zip":
            return Dataset.zip((images, labels))
        return images.make_one_shot_iterator().get_next()["id"] - labels.make_one_shot_iterator().get_next()

    with pytest.raises(rt.PairingError, match="paired by position"):
        run(input_fn)
    assert len(run(input_fn, FAST.replace(independent_streams=True), limit=4)[0]) == 4


def test_a_bug_in_a_py_func_comes_through_as_itself():
    def buggy(number):
        return undefined if number == 5 else number  # noqa: F821

    with pytest.raises(NameError, match="undefined"):
        run(lambda: Dataset.range(9).map(through_python(buggy)))


def test_a_value_error_in_a_py_func_is_bad_data():
    def picky(number):
        if number == 5:
            raise ValueError("no label for five")
        return number

    values, report = run(lambda: Dataset.range(9).map(through_python(picky)))
    assert values == all_but(9, 5)
    assert "no label for five" in report.bad_examples[0].message


def test_a_passing_fault_of_the_storage_loses_nothing():
    failures = [ConnectionError("reset"), ConnectionError("reset")]

    def flaky(number):
        if number == 5 and failures:
            raise failures.pop()
        return number

    values, report = run(lambda: Dataset.range(9).map(through_python(flaky)))
    assert (values, failures, report.bad_examples) == (list(range(9)), [], ())
    assert len(report.retries) == 1


def test_a_generators_error_is_no_end_of_the_data():
    def numbers():
        yield from range(4)
        raise ValueError("the generator broke")

    with pytest.raises(tf.errors.OpError, match="the generator broke"):
        run(lambda: Dataset.from_generator(numbers, tf.int64, []).map(lambda n: n + 1))


def test_stop_iteration_in_a_py_func_does_what_it_does_in_stock():
    def until_four(number):
        if number == 4:
            raise StopIteration
        return number

    def input_fn():
        return Dataset.range(9).map(through_python(until_four))

    assert run(input_fn)[0] == drain(input_fn)[0] == [0, 1, 2, 3]


@pytest.mark.parametrize("before", [lambda d: d, lambda d: d.batch(1).apply(experimental.unbatch())])
def test_seeded_draws_are_those_of_stock(before):
    def input_fn():
        return before(Dataset.range(300)).map(lambda n: tf.random_uniform([], seed=7)).repeat(2)

    assert run(input_fn)[0] == drain(input_fn)[0]


@pytest.mark.parametrize("after", [lambda d: d, lambda d: d.batch(2).apply(experimental.unbatch())])
@pytest.mark.thorough
def test_slices_of_a_sparse_tensor_are_those_of_stock(after):
    def input_fn():
        rows = Dataset.from_tensor_slices(tf.SparseTensor([[0, 1], [1, 0], [2, 1]], [4, 5, 6], [3, 2]))
        return after(rows).map(lambda row: tf.reduce_sum(row.values))

    assert run(input_fn)[0] == [4, 5, 6]


def test_a_seeded_draw_that_needs_the_example_starts_anew_with_its_iterator():
    def passes(protection):
        with protection, tf.Graph().as_default():
            noisy = Dataset.range(20).map(lambda n: tf.random_uniform(tf.shape(tf.ones([n % 1 + 1])), seed=3)[0])
            iterator = noisy.batch(20).make_initializable_iterator()
            batch = iterator.get_next()
            with tf.Session() as session:
                return [(session.run(iterator.initializer), session.run(batch).tolist())[1] for _ in range(2)]

    assert passes(rt.protect()) == passes(contextlib.ExitStack())


def test_unseeded_draws_differ_between_examples():
    assert len(set(run(lambda: Dataset.range(50).map(lambda n: tf.random_uniform([])))[0])) == 50


def test_the_maps_inside_tensorflow_are_left_alone():
    def input_fn():
        resample = experimental.rejection_resample(lambda n: tf.cast(n % 2, tf.int32), [0.5, 0.5], [0.5, 0.5], seed=1)
        return Dataset.range(40).map(lambda n: n + 0).apply(resample)

    assert run(input_fn)[0] == drain(input_fn)[0]


@pytest.mark.parametrize("way", ["guard_input_fn", "protect"])
def test_predict_drops_nothing(tmp_path, way):
    path = write_records(tmp_path / "a.rec", range(6), bad=[2])

    def input_fn():
        return tf.data.TFRecordDataset(path).map(load).batch(1)

    with pytest.raises(tf.errors.InvalidArgumentError):
        if way == "protect":
            with rt.protect():
                list(estimator(tmp_path).predict(input_fn))
        else:
            list(estimator(tmp_path).predict(rt.guard_input_fn(input_fn)))


def test_a_healthy_run_ends_with_the_weights_of_stock(tmp_path):
    path = write_records(tmp_path / "a.rec", range(40))

    def input_fn():
        return tf.data.TFRecordDataset(path).repeat().shuffle(16, seed=3).map(load, 2).batch(4)

    estimator(tmp_path / "stock").train(input_fn, steps=25)
    rt.train(estimator(tmp_path / "ours"), input_fn, steps=25)
    stock, ours = (tf.train.load_checkpoint(str(tmp_path / name)) for name in ("stock", "ours"))
    assert stock.get_variable_to_shape_map() == ours.get_variable_to_shape_map()
    for name in stock.get_variable_to_shape_map():
        np.testing.assert_array_equal(stock.get_tensor(name), ours.get_tensor(name))


def test_input_files_are_not_changed(tmp_path):
    path = write_records(tmp_path / "a.rec", range(9), bad=[2], flip=[5])
    before = (tmp_path / "a.rec").read_bytes()
    assert ids_in(run(lambda: tf.data.TFRecordDataset(path).map(parse))[0]) == all_but(9, 5)
    assert (tmp_path / "a.rec").read_bytes() == before


def failing_at(bad):
    def checked(number):
        with tf.control_dependencies([tf.Assert(tf.not_equal(number, bad), ["bad"])]):
            return tf.identity(number)

    return checked


def test_ops_that_share_a_seed_stay_in_step():
    def side(bad):
        return Dataset.range(9).map(failing_at(bad)).map(lambda number: (number, tf.random_uniform([], seed=7)))

    pairs, _ = run(lambda: Dataset.zip((side(-1), side(3))))
    assert [int(left[0]) for left, right in pairs if left == right] == all_but(9, 3)


def test_a_fault_that_stock_would_never_reach_is_none():
    found, report = run(lambda: Dataset.range(9).map(failing_at(5), 4).take(5), FAST.replace(max_bad_fraction=0))
    assert (found, report.fault_count) == (all_but(5), 0)


def test_an_error_of_the_program_reaches_the_user_as_it_is():
    with tf.Graph().as_default(), rt.protect(FAST), tf.Session() as session:
        table = lookup.HashTable(lookup.KeyValueTensorInitializer(["a"], np.int64([1])), -1)
        iterator = (
            Dataset.from_tensor_slices(["a", "b"]).map(lambda word: table.lookup(word)).make_initializable_iterator()
        )
        session.run(iterator.initializer)
        with pytest.raises(tf.errors.FailedPreconditionError, match="not initialized"):
            session.run(iterator.get_next())


@pytest.mark.thorough
def test_past_an_op_without_a_row_a_fault_stops_and_names_the_op(monkeypatch):
    monkeypatch.delitem(OPS, "Prefetch")
    assert run(lambda: Dataset.range(4).map(failing_at(-1)).prefetch(1))[0] == all_but(4)
    with pytest.raises(rt.PairingError, match="(?s)example 3 of the input.*PrefetchDataset"):
        run(lambda: Dataset.range(4).map(failing_at(2)).prefetch(1))


@pytest.mark.thorough
def test_a_split_that_would_move_stops_the_run():
    with pytest.raises(rt.PairingError, match="(?s)example 2 of the input.*Dataset.take"):
        run(lambda: Dataset.range(9).map(failing_at(1)).filter(lambda number: number < 8).take(3))


@pytest.mark.parametrize("batch", [1, 2])
def test_a_run_that_gives_an_output_for_each_example_drops_none(tmp_path, batch):
    with tf.Graph().as_default(), rt.protect(FAST, model_dir=tmp_path), tf.Session() as session:
        numbers = Dataset.range(4).map(failing_at(0)).batch(batch).make_one_shot_iterator().get_next()
        outputs = numbers * tf.Variable(np.int64(2))
        session.run(tf.global_variables_initializer())
        with pytest.raises(tf.errors.InvalidArgumentError, match="an output for each example"):
            session.run(outputs)
