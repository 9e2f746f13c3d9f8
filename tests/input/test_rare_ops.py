"""Forms of a pipeline that the random ones do not have. A bad example comes before each."""

import collections

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests.support import FAST, drain, experimental

Dataset = tf.data.Dataset
Pair = collections.namedtuple("Pair", "first second")
pytestmark = pytest.mark.thorough


def rows(numbers):
    return numbers.map(lambda n: tf.fill([n % 3], n))


def in_buckets(numbers):
    return rows(numbers).apply(experimental.bucket_by_sequence_length(lambda row: tf.size(row), [2], [2, 3]))


def summed_by_remainder(numbers):
    total = experimental.Reducer(lambda _: np.int64(0), lambda total, n: total + n, lambda total: total)
    return numbers.apply(experimental.group_by_reducer(lambda n: n % 3, total))


def draw(shape=()):
    return tf.random_uniform(shape, seed=2)


FORMS = {
    "unique": lambda d: d.map(lambda n: n % 5).apply(experimental.unique()),
    "buckets": in_buckets,
    "reducer": summed_by_remainder,
    "sparse_batch": lambda d: rows(d).apply(experimental.dense_to_sparse_batch(3, [3])).map(lambda s: s.values),
    "empty_and_endless": lambda d: d.filter(lambda n: n < 0).repeat().concatenate(d),
    "nested_structure": lambda d: d.map(lambda n: Pair(n, {"two": (n, n + 1), "none": ()})).batch(2),
    "rare_type": lambda d: d.map(lambda n: tf.bitcast(n, tf.quint8)).map(lambda q: tf.bitcast(q, tf.uint8)).batch(3),
    "text_that_ends_in_zeros": lambda d: d.map(lambda n: tf.as_string(n) + "\0\0").batch(2),
    "shuffled_batches": lambda d: d.batch(2).shuffle(3, seed=1).repeat(2).apply(experimental.unbatch()),
    "nested_expansions": lambda d: d.flat_map(lambda n: Dataset.range(n % 3).flat_map(Dataset.range)).batch(4),
    "python_ends_the_data": lambda d: d.map(
        lambda n: tf.py_func(lambda k: next(iter([k] * int(k < 7))), [n], tf.int64)
    ),
    "draws_in_a_function": lambda d: d.flat_map(lambda _: Dataset.range(2).map(lambda _: draw())),
    "draws_by_the_example": lambda d: d.map(lambda n: draw([n % 3])).repeat(2),
    "draws_in_a_filter": lambda d: d.filter(lambda _: draw() < 0.6).repeat(2),
    "draws_in_a_loop": lambda d: d.map(lambda _: tf.while_loop(lambda total: total < 2, lambda t: t + draw(), [0.0])),
}
if VERSION >= (1, 15):  # After a reduce in a map, stock TensorFlow 1.12 can hang as its session closes.
    FORMS["reduce_in_a_map"] = lambda d: d.map(lambda n: Dataset.range(n).reduce(np.int64(0), lambda t, k: t + k))
    FORMS["take_while"] = lambda d: d.apply(experimental.take_while(lambda n: n < 8))


def test_a_group_that_an_inner_batch_makes_is_dropped_whole():
    def input_fn():
        numbers = Dataset.from_tensor_slices(list("0123x56789")).map(lambda text: tf.string_to_number(text, tf.int64))
        return numbers.batch(2, True).batch(2)

    found, _ = drain(rt.guard_input_fn(input_fn, policy=FAST))
    assert [pair for batch in found for pair in batch.tolist()] == [[0, 1], [2, 3], [6, 7], [8, 9]]


@pytest.mark.parametrize("form", FORMS)
def test_the_output_is_stocks_without_the_bad_example(form):
    def input_fn(*more):
        texts = [*map(str, range(4)), *more, *map(str, range(4, 11))]
        return FORMS[form](Dataset.from_tensor_slices(texts).map(lambda text: tf.string_to_number(text, tf.int64)))

    found, report = drain(rt.guard_input_fn(lambda: input_fn("x"), policy=FAST))
    assert repr(found) == repr(drain(input_fn)[0]) != "[]"
    assert (len(report.bad_examples), report.of_kind("warning")) == (1, ())
