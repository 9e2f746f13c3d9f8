"""A Python function that takes the example may count its calls. That stops a skip only if its result goes by them."""

import collections
import contextlib
import functools
import io
import itertools
import queue
import random
import sys
import time

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._input import call_order
from resilient_train._tf import tf
from tests.marks import thorough_except
from tests.support import FAST, all_but

COUNT, BAD = 400, 21
CALLS, THIS = 0, sys.modules[__name__]


def in_a_closure():
    calls = 0

    def label(_):
        nonlocal calls
        calls += 1
        return calls

    return label


def in_a_global(_):
    global CALLS
    CALLS += 1
    return CALLS


def in_a_module(_):
    THIS.CALLS += 1
    return THIS.CALLS


class Loader:
    made = 0

    def __init__(self):
        self.at = np.zeros(1, int)

    def __call__(self, _):
        self.at += 1
        return self.at[0]

    def by_class(self, _):
        Loader.made += 1
        return Loader.made


def in_a_queue():
    labels = queue.Queue()
    for number in range(COUNT):
        labels.put(number)
    return lambda _: labels.get()


def taking(labels, take=next):
    return lambda _: take(labels)


COUNTING = {
    "closure": in_a_closure,
    "global": lambda: in_a_global,
    "helper": lambda: lambda number: in_a_global(number),
    "module": lambda: in_a_module,
    "object": Loader,
    "class": lambda: Loader().by_class,
    "partial": lambda: functools.partial(lambda labels, _: labels.pop(), list(range(COUNT))),
    "default": lambda: lambda _, seen=[]: seen.append(0) or len(seen),
    "iterator": lambda: taking(iter(range(COUNT))),
    "generator": lambda: taking(number for number in range(COUNT)),
    "file": lambda: taking(io.StringIO("1\n" * COUNT), lambda file: int(file.readline())),
    "queue": in_a_queue,
    "two_classes_in_turn": lambda: taking(itertools.count(), lambda count: next(count) % 2),
    "one_class_after_the_other": lambda: taking(itertools.count(), lambda count: next(count) // 200),
}


def called(function, refuse):
    watched = call_order.watched(function, refuse)
    return [watched(np.int64(number + 1000)) for number in range(COUNT)]


def refuse(name):
    raise rt.PairingError(name)


@pytest.mark.parametrize("name", COUNTING)
def test_a_count_is_found(name):
    with pytest.raises(rt.PairingError):
        called(COUNTING[name](), refuse)


def test_a_count_is_found_beside_a_random_result():
    count = itertools.count()
    with pytest.raises(rt.PairingError):
        called(lambda number: (number + np.random.rand(), next(count)), refuse)


def test_a_copy_that_waits_for_another_thread_is_ended(monkeypatch):
    monkeypatch.setattr(call_order, "_MAX_SECS", 0.1)
    waiting = [7] * 3

    def label(_):
        while not waiting:
            time.sleep(0.01)
        return waiting.pop()

    with pytest.raises(rt.PairingError):
        called(label, refuse)


@pytest.mark.parametrize("draw", [lambda: 0, random.Random(0).random, lambda: int(np.random.rand() < 0.1)])
def test_a_log_a_cache_and_a_count_for_the_log_are_harmless_and_stay_as_they_are(tmp_path, draw):
    np.random.seed(0)
    seen, cache, counts, data = [], {}, collections.Counter(), io.BytesIO(bytes(range(256)) * 8)

    def load(number):
        seen.append(int(number))
        counts["calls"] += 1
        print(number, file=log)
        data.seek(number)
        return cache.setdefault(int(number), data.read(1)[0]) + draw()

    with (tmp_path / "log").open("w") as log:
        called(load, refuse)
    assert seen == list(map(int, (tmp_path / "log").read_text().split())) == list(range(1000, 1000 + COUNT))
    assert (len(cache), counts["calls"]) == (COUNT, COUNT)


def test_a_passing_fault_is_no_count():
    count = itertools.count()
    assert np.isnan(called(lambda number: np.nan if next(count) == 5 else number / 2, refuse)).sum() == 1


BY_PLACE = object()


def labelled(values, label):
    def labels(numbers):
        found = np.arange(len(numbers)) % 2 if label is BY_PLACE else [label(each) for each in np.ravel(numbers)]
        return np.reshape(found, np.shape(numbers)).astype(np.float32)

    result = tf.py_func(labels, [values], tf.float32)
    result.set_shape(values.shape)
    return values, result


def batches(where, label, is_rejected):
    """Unless the model rejects the bad example, the input does."""
    texts = ["x" * (number == BAD and not is_rejected) + str(number) for number in range(48)]
    if where.startswith("runner"):
        value = tf.string_to_number(tf.train.slice_input_producer([texts], 1, False)[0])
        value = tf.train.batch([value], 1)[0] if where == "runner_after_a_queue" else value
        return tf.train.batch(labelled(value, label), 4, allow_smaller_final_batch=True)
    data = tf.data.Dataset.from_tensor_slices(texts)
    if where == "before":
        data = data.map(lambda text: (text, labelled(tf.size(text), label)[1])).prefetch(1)
        return data.map(lambda text, label: (tf.string_to_number(text), label)).batch(4)
    data = data.map(tf.string_to_number)
    return {
        "map": lambda: data.map(lambda value: labelled(value, label)).batch(4),
        "later_map": lambda: data.prefetch(1).map(lambda value: labelled(value, label)).batch(4),
        "flat_map": lambda: data.flat_map(
            lambda value: tf.data.Dataset.from_tensors(value).map(lambda each: labelled(each, label))
        ).batch(4),
        "batches": lambda: data.batch(4).map(lambda values: labelled(values, label)),
        "step": lambda: data.batch(4),
    }[where]()


def train(tmp_path, where, label, is_rejected=False, policy=FAST):
    trained = {}
    with rt.protect(policy, model_dir=tmp_path), tf.Graph().as_default():
        batch = batches(where, label, is_rejected)
        batch = batch if where.startswith("runner") else batch.make_one_shot_iterator().get_next()
        values, labels = labelled(batch, label) if where == "step" else batch
        with tf.control_dependencies([tf.assert_none_equal(values, float(BAD))]):
            update = tf.train.GradientDescentOptimizer(1e-6).minimize(tf.Variable(1.0) * tf.identity(values) * labels)
        with tf.train.MonitoredSession() as session, contextlib.suppress(tf.errors.OutOfRangeError):
            while True:
                trained.update(zip(*map(np.ravel, session.run([values, labels, update])[:2])))
    return trained


PLACES = ["map", "later_map", "flat_map", "batches", "step", "runner", "runner_after_a_queue"]


@pytest.mark.parametrize("where", thorough_except(PLACES, "map", "step", "runner"))
def test_labels_that_it_counts_out_refuse_a_skip(tmp_path, where):
    with pytest.raises(rt.PairingError, match="(?s)x21.*the Python function labels counts"):
        train(tmp_path, where, taking(itertools.count()))


@pytest.mark.parametrize("where", ["batches", "step"])
def test_labels_by_the_place_in_the_batch_refuse_a_skip(tmp_path, where):
    with pytest.raises(rt.PairingError, match="the Python function labels counts"):
        train(tmp_path, where, BY_PLACE)


def test_labels_that_only_happen_to_take_turns_do_not(tmp_path):
    assert train(tmp_path, "step", lambda number: number % 2) == {number: number % 2 for number in all_but(48, BAD)}


def test_they_refuse_to_leave_a_row_out_of_a_step(tmp_path):
    with pytest.raises(rt.PairingError, match="the Python function labels counts"):
        train(tmp_path, "step", taking(itertools.count()), is_rejected=True)


@pytest.mark.parametrize("where, is_rejected", [("before", False), ("map", True)])
def test_labels_that_are_counted_before_the_fault_stay_right(tmp_path, where, is_rejected):
    trained = train(tmp_path, where, taking(itertools.count()), is_rejected)
    assert trained == {number: number for number in all_but(48, BAD)}


@pytest.mark.parametrize("where", ["map", "step", "runner"])
def test_a_count_for_the_log_refuses_nothing(tmp_path, where):
    seen = []
    assert train(tmp_path, where, lambda n: seen.append(n) or 2 * n) == {n: 2 * n for n in all_but(48, BAD)}
    assert seen == all_but(48, BAD)


def test_the_user_may_say_that_the_count_does_not_matter(tmp_path):
    policy = FAST.replace(independent_streams=True)
    assert sorted(train(tmp_path, "map", taking(itertools.count()), policy=policy)) == all_but(48, BAD)


def test_a_second_look_that_moves_the_count_stops_the_run(tmp_path):
    count, faults = itertools.count(), [ValueError()]

    def label(number):
        if number == 5 and faults:
            raise faults.pop()
        return next(count)

    with pytest.raises(rt.PairingError, match="(?s)second look.*the Python function labels counts"):
        train(tmp_path, "map", label, is_rejected=True)
