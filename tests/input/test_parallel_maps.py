"""A guarded parallel map keeps to the user's limit, and can be dropped at any moment."""

import gc
import os
import subprocess
import sys
import threading
from unittest import mock

import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from resilient_train._tf.calls import _visible_gpus
from tests.support import FAST, all_but

DROPS_ITERATORS = """
import os, sys
if hasattr(os, "sched_setaffinity"):  # On one core, a thread that is woken overtakes the one that woke it.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import resilient_train as rt
from resilient_train._tf import tf

with rt.protect(model_dir=sys.argv[1]), tf.Graph().as_default():
    numbers = tf.data.Dataset.range(99).map(lambda n: tf.py_func(lambda n: n, [n], tf.int64), 2).prefetch(50)
    iterator = numbers.make_initializable_iterator()
    number = iterator.get_next()
    with tf.Session() as session:
        for _ in range(60):
            session.run(iterator.initializer)
            assert [session.run(number), session.run(number)] == [0, 1]
"""


@pytest.mark.parametrize("calls", [1, 3])
def test_no_more_calls_run_at_once_than_were_asked_for(tmp_path, calls):
    running, too_many = set(), threading.Event()

    def work(number):
        running.add(int(number))
        if len(running) > calls:
            too_many.set()
        if 20 <= number < 20 + calls:
            too_many.wait(0.3)  # Holds each place, so that a call beyond them is seen.
        running.remove(int(number))
        if number in (7, 8, 50):
            raise ValueError("no label")
        return number

    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default():
        numbers = tf.data.Dataset.range(200).map(lambda n: tf.py_func(work, [n], tf.int64), calls)
        batch = numbers.batch(200).make_one_shot_iterator().get_next()
        with tf.Session(config=tf.ConfigProto(inter_op_parallelism_threads=8, use_per_session_threads=True)) as session:
            assert session.run(batch).tolist() == all_but(200, 7, 8, 50)
    assert not too_many.is_set()
    names = sorted(event.details["name"] for event in rt.load_report(tmp_path).bad_examples)
    assert names == ["example {} of the input (index {})".format(at + 1, at) for at in (50, 7, 8)]


@pytest.mark.skipif(VERSION[:2] != (1, 15), reason="Only this release has an op whose threads outlive its iterator.")
def test_an_iterator_that_is_dropped_at_work_does_not_crash_the_process(tmp_path):
    """A closing session drops its iterators too. glibc is told to spoil freed memory, so that a use of it shows."""
    result = subprocess.run(
        [sys.executable, "-c", DROPS_ITERATORS, str(tmp_path)],
        env=dict(os.environ, MALLOC_PERTURB_="165"),
        stderr=subprocess.PIPE,
        universal_newlines=True,
    )
    assert result.returncode == 0, result.stderr


def test_looking_for_the_users_session_disturbs_no_tuple_that_is_being_built():
    def items():
        for number in range(40):
            _visible_gpus.cache_clear()
            with mock.patch("gc.get_objects", lambda: held.append(everything()) or held[-1]):
                yield _visible_gpus() if number == 5 else ""

    held, everything, config = [], gc.get_objects, tf.ConfigProto(device_count={"GPU": 0})
    config.gpu_options.visible_device_list = "0"
    with tf.Session(graph=tf.Graph(), config=config):
        assert tuple(items())[5] == "0"
    _visible_gpus.cache_clear()
