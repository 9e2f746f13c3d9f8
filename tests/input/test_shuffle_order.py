"""A seeded shuffle's order depends on whether it is fused with a repeat, and on each iterator that is made of it."""

import contextlib

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests.marks import thorough_except
from tests.support import FAST, drain, experimental

Dataset = tf.data.Dataset


def shuffled(**options):
    return Dataset.range(6).shuffle(4, seed=1, **options)


def worked_on(numbers):
    return numbers.flat_map(lambda number: Dataset.from_tensors(number + 1))


def uneven(numbers):
    return numbers.map(lambda n: tf.fill([n % 2 + 1], n)).padded_batch(2, [None]).apply(experimental.unbatch())


def chosen_by(choices):
    return experimental.choose_from_datasets([Dataset.range(9 * k, 9 * k + 9) for k in range(6)], choices)


# These are no lambdas. AutoGraph would warn of one, pytest would keep the warning's frames, and TensorFlow 2.0 and 2.1
# would then leave out an op that the function needs, in stock too.
def shuffled_twice(_):
    return shuffled().repeat(2)


def cached_twice(count):
    return Dataset.range(count).cache().repeat(2)


def shuffled_group(_, group):
    return group.shuffle(3, seed=2)


PIPELINES = {
    "plain": lambda: worked_on(shuffled().repeat(2)),
    "one_epoch": lambda: worked_on(shuffled().repeat(1)),
    "ops_that_do_nothing": lambda: worked_on(shuffled().skip(0).take(-1).repeat(1).repeat(2)),
    "one_order": lambda: worked_on(shuffled(reshuffle_each_iteration=False).repeat(2)),
    "nested": lambda: Dataset.range(2).flat_map(shuffled_twice),
    "nested_cache": lambda: shuffled().interleave(cached_twice, 2),
    "in_a_group": lambda: shuffled().apply(experimental.group_by_window(lambda n: n % 2, shuffled_group, 3)),
    "two_repeats": lambda: shuffled().map(lambda n: n + 1).repeat(2).repeat(2),
    "two_shuffles": lambda: shuffled().map(lambda n: n + 1).shuffle(2, seed=2).prefetch(1).repeat(3),
    "one_epoch_repeated": lambda: worked_on(shuffled().prefetch(1).repeat(1).prefetch(1).repeat(3)),
    "batches_between": lambda: uneven(shuffled()).repeat(2).repeat(2).map(lambda row: row[0]),
    "cache_between": lambda: worked_on(shuffled().cache().repeat(2).repeat(2)),
    "no_function": lambda: shuffled().repeat(2),
    "selector": lambda: worked_on(chosen_by(shuffled().repeat(2))),
    "copied": lambda: worked_on(shuffled().repeat(2)).apply(experimental.prefetch_to_device("/cpu:0")),
}


def numbers(name, is_bound_later=False):
    with tf.Graph().as_default():
        dataset, found = PIPELINES[name](), []
        iterator = (
            tf.data.Iterator.from_structure(tf.int64) if is_bound_later else dataset.make_initializable_iterator()
        )
        initializer, number = (
            iterator.make_initializer(dataset) if is_bound_later else iterator.initializer,
            iterator.get_next(),
        )
        with tf.Session() as session, contextlib.suppress(tf.errors.OutOfRangeError):
            session.run(initializer)
            while True:
                found.append(session.run(number))
    return found


@pytest.mark.parametrize("name", thorough_except(PIPELINES, "one_epoch"))
def test_a_seeded_shuffle_has_the_order_of_stock(name):
    with rt.protect(FAST):
        guarded = numbers(name)
    assert guarded == numbers(name) != sorted(guarded)


@pytest.mark.thorough
def test_an_iterator_that_is_bound_later_has_the_order_of_stock():
    with rt.protect(FAST):
        guarded = numbers("plain", is_bound_later=True)
    assert guarded == numbers("plain", is_bound_later=True) != sorted(guarded)


def test_an_odd_shape_is_skipped_in_a_shuffled_batch_before_two_repeats():
    def batches(odd, dropped):
        rows = Dataset.range(40).map(lambda n: tf.fill([1 + tf.cast(tf.equal(n, odd), tf.int32)], n))
        rows = rows.shuffle(10, seed=1)
        rows = rows.filter(lambda row: tf.not_equal(row[0], dropped)) if dropped else rows
        return rows.batch(4).repeat(2).repeat(2).map(lambda batch: batch[:, 0])

    guarded, _ = drain(rt.guard_input_fn(lambda: batches(27, None), policy=FAST))
    assert [each.tolist() for each in guarded] == [each.tolist() for each in drain(lambda: batches(-1, 27))[0]]
    assert len(guarded) == 40


@pytest.mark.thorough
def test_a_bad_example_is_skipped_before_a_function_that_caches_and_a_warning_says_if_that_has_no_guard():
    def input_fn():
        return Dataset.range(3).map(lambda n: tf.gather(tf.constant([3, 1], tf.int64), n)).flat_map(cached_twice)

    with tf.Graph().as_default() as graph:
        input_fn()
    with rt.protect(FAST):
        found, report = drain(input_fn)
    assert found == [0, 1, 2, 0, 1, 2, 0, 0]
    warnings = [event.message for event in report.of_kind("warning") if "shuffles or caches" in event.message]
    assert len(warnings) == ("AnonymousMemoryCache" in str(graph.as_graph_def()))
