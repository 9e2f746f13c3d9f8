"""After a recovery, the input goes on from the restored step."""

import itertools

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._files import LOCAL
from resilient_train._ledger import Ledger
from resilient_train._tf import tf
from resilient_train._training.position_files import CallPositions, Keys
from tests import damage
from tests.marks import thorough_except
from tests.support import (
    FAST,
    all_but,
    experimental,
    load,
    numbers_input,
    queue_input,
    seen,
    stored,
    unavailable,
    write_records,
)
from tests.training.loops import LOOPS, Job


def shuffled(tmp_path, epochs=1):
    paths = [write_records(tmp_path / "{}.rec".format(n), range(20 * n, 20 * n + 20), [3], [25]) for n in (0, 1)]

    def input_fn():
        records = tf.data.Dataset.from_tensor_slices(paths).interleave(tf.data.TFRecordDataset, 2)
        return records.shuffle(7, seed=1).repeat(epochs).map(load, 2).batch(2).prefetch(2)

    return input_fn


@pytest.mark.parametrize("loop", thorough_except(LOOPS, "estimator"))
def test_the_weights_are_bit_identical_and_a_finite_input_is_seen_once(tmp_path, loop):
    input_fn, home = shuffled(tmp_path, epochs=2), tmp_path / "m"
    LOOPS[loop](Job(tmp_path / "clean", input_fn))
    job = Job(home, input_fn, save_every=4, after_step={7: unavailable(), 29: ZeroDivisionError()})
    with pytest.raises(ZeroDivisionError):
        LOOPS[loop](job)
    damage.flip_in_file(tf.train.latest_checkpoint(str(home)) + ".data-00000-of-00001", 9)
    LOOPS[loop](job)
    assert not job.left
    assert len(rt.load_report(home).checkpoints_set_aside) == 1
    assert seen(home) == sorted(all_but(40, 3, 25) * 2)
    assert stored(home, "weights").tobytes() == stored(tmp_path / "clean", "weights").tobytes()


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.thorough
def test_a_call_after_a_finished_one_starts_its_input_anew_as_in_stock(tmp_path, loop):
    LOOPS[loop](Job(tmp_path, steps=3))
    LOOPS[loop](Job(tmp_path, steps=5))
    assert seen(tmp_path) == [0, 0, 1, 1, 2]


@pytest.mark.thorough
def test_a_replay_that_is_too_slow_gives_way_to_leaving_out(tmp_path, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr("resilient_train._training.resume.InputResume.__init__.__defaults__", (lambda: next(ticks),))

    def input_fn():
        return numbers_input(400)().map(lambda row: dict(row, mean=tf.random_uniform([1], seed=1)))

    LOOPS["estimator"](
        Job(tmp_path, input_fn, save_every=100, after_step={305: unavailable()}), FAST.replace(max_catch_up_secs=100)
    )
    (event,) = rt.load_report(tmp_path).of_kind("input_resumed")
    assert (event.details["how"], event.details["exact"], event.details["examples"]) == ("left_out", False, 300)
    assert next(ticks) < 100
    assert seen(tmp_path) == all_but(400)


def unseeded(kind, paths):
    records = tf.data.Dataset.from_tensor_slices(paths).shuffle(3)
    if kind == "sloppy":
        return records.apply(experimental.parallel_interleave(tf.data.TFRecordDataset, 2, sloppy=True)).map(load, 2)
    rows = records.interleave(tf.data.TFRecordDataset, 2).shuffle(9).map(load, 2)
    steps = {
        "shuffle": lambda: rows,
        "filter": lambda: rows.filter(lambda row: row["id"] < 50),
        "expand": lambda: rows.flat_map(
            lambda row: tf.data.Dataset.range(2).map(lambda n: dict(row, id=row["id"] + 60 * n))
        ),
        "cache": lambda: rows.cache(),
        "buckets": lambda: rows.apply(experimental.group_by_window(lambda row: row["id"] % 3, lambda _, rows: rows, 4)),
    }
    return steps[kind]().shuffle(5)


@pytest.mark.parametrize(
    "kind", thorough_except(["shuffle", "sloppy", "filter", "expand", "cache", "buckets"], "shuffle")
)
def test_without_a_seed_each_example_is_trained_on_once_an_epoch(tmp_path, kind):
    paths = [write_records(tmp_path / "{}.rec".format(n), range(20 * n, 20 * n + 20), [3], [25]) for n in range(3)]
    faults = {7: unavailable(), 24: unavailable()}
    job = Job(
        tmp_path / "m", lambda: unseeded(kind, paths).repeat(2).batch(4).prefetch(2), save_every=3, after_step=faults
    )
    LOOPS["estimator"](job, FAST.replace(max_catch_up_secs=0))
    good = all_but(50 if kind == "filter" else 60, 3, 25)
    assert seen(tmp_path / "m") == sorted(2 * (good + [60 + number for number in good if kind == "expand"]))
    assert [event.details["how"] for event in rt.load_report(tmp_path / "m").of_kind("input_resumed")] == [
        "left_out"
    ] * 2


def test_the_split_of_an_unseeded_shuffle_stays_that_of_the_first_launch(tmp_path):
    def rows():
        numbers = tf.data.Dataset.from_tensor_slices({"id": np.arange(60), "mean": np.ones(60, np.float32)})
        return numbers.shuffle(60).take(30).batch(2)

    with pytest.raises(ZeroDivisionError):
        LOOPS["estimator"](Job(tmp_path, rows, save_every=3, after_step={8: ZeroDivisionError()}))
    LOOPS["estimator"](Job(tmp_path, rows))
    assert len(seen(tmp_path)) == len(set(seen(tmp_path))) == 30


@pytest.mark.thorough
@pytest.mark.parametrize("harm", [lambda text: "", lambda text: text.replace('"passes_over": 0', '"passes_over": 1')])
def test_a_damaged_list_of_examples_is_not_applied(tmp_path, harm):
    with pytest.raises(ZeroDivisionError):
        LOOPS["estimator"](Job(tmp_path, numbers_input(9), save_every=2, after_step={7: ZeroDivisionError()}))
    stored_list = tmp_path / "resilient" / "positions" / "6.json"
    stored_list.write_text(harm(stored_list.read_text()))
    LOOPS["estimator"](Job(tmp_path, numbers_input(9)))
    assert [event.details["how"] for event in rt.load_report(tmp_path).of_kind("input_resumed")] == ["replayed"]
    assert seen(tmp_path) == all_but(9)


@pytest.mark.thorough
def test_the_lock_of_a_cache_that_an_earlier_launch_left_is_removed(tmp_path):
    def input_fn():
        return numbers_input(9)().apply(experimental.unbatch()).cache(str(tmp_path / "cache")).repeat(2).batch(1)

    with pytest.raises(ZeroDivisionError):
        LOOPS["estimator"](Job(tmp_path / "m", input_fn, save_every=2, after_step={5: ZeroDivisionError()}))
    (tmp_path / "cache_0.lockfile").write_text("Created at: 0")
    LOOPS["estimator"](Job(tmp_path / "m", input_fn))
    assert seen(tmp_path / "m") == sorted(2 * all_but(9))


@pytest.mark.tf14
def test_a_queue_with_one_thread_goes_on_with_the_same_batches(tmp_path):
    input_fn = queue_input([write_records(tmp_path / "a.rec", range(40))], threads=1)
    LOOPS["estimator"](Job(tmp_path / "clean", input_fn))
    LOOPS["estimator"](Job(tmp_path, input_fn, save_every=2, after_step={5: unavailable()}))
    (event,) = rt.load_report(tmp_path).of_kind("input_resumed")
    assert (event.details["how"], event.details["exact"]) == ("left_out", True)
    assert seen(tmp_path) == all_but(40)
    assert stored(tmp_path, "weights").tobytes() == stored(tmp_path / "clean", "weights").tobytes()


@pytest.mark.thorough
def test_queues_whose_examples_have_no_identity_are_replayed_if_their_order_is_fixed(tmp_path):
    def input_fn():
        ids = [tf.train.range_input_producer(40, 1, shuffle=False).dequeue() for _ in range(2)]
        return tf.train.batch({"id": tf.cast(ids[0], tf.int64), "mean": tf.cast(ids[1], tf.float32) / 40}, 4)

    LOOPS["estimator"](Job(tmp_path, input_fn, save_every=2, after_step={5: unavailable()}))
    (event,) = rt.load_report(tmp_path).of_kind("input_resumed")
    assert (event.details["how"], event.details["exact"]) == ("replayed", True)
    assert seen(tmp_path) == all_but(40)


@pytest.mark.thorough
def test_a_resume_that_has_lost_the_order_does_not_claim_to_be_exact(tmp_path):
    def input_fn():
        return tf.data.Dataset.range(8).repeat(6).shuffle(5, seed=1).map(lambda n: {"id": n, "mean": 0.5}).batch(1)

    job = Job(tmp_path, input_fn, save_every=2, after_step={43: unavailable()})
    LOOPS["estimator"](job, FAST.replace(max_catch_up_secs=1e-9))
    report = rt.load_report(tmp_path)
    assert [event.details["exact"] for event in report.of_kind("input_resumed")] == [False]
    assert "another order" in report.of_kind("warning")[0].message
    assert seen(tmp_path) == sorted(6 * all_but(8))


@pytest.mark.thorough
def test_an_input_that_has_shrunk_starts_anew_and_says_so(tmp_path):
    with pytest.raises(ZeroDivisionError):
        LOOPS["estimator"](Job(tmp_path, numbers_input(9), save_every=2, after_step={7: ZeroDivisionError()}))
    LOOPS["estimator"](Job(tmp_path, numbers_input(3)))
    assert "has changed" in rt.load_report(tmp_path).of_kind("warning")[0].message
    assert seen(tmp_path) == sorted(all_but(6) + all_but(3))


@pytest.mark.parametrize("content", [b"", b"[]", b'{"v": 1, "positions": 3}'])
@pytest.mark.thorough
def test_a_garbled_position_file_never_stops_a_run(tmp_path, content):
    LOOPS["estimator"](Job(tmp_path, steps=2))
    (tmp_path / "resilient" / "position.json").write_bytes(content)
    LOOPS["estimator"](Job(tmp_path, steps=4))
    assert stored(tmp_path, "global_step") == 4


def test_a_worker_goes_on_from_its_last_position_that_the_weights_have(tmp_path):
    """The weights are at step 25. The worker has stored its position at steps 10, 20 and 30."""
    keys = Keys("input", "files")

    def positions():
        return CallPositions(Ledger(FAST, str(tmp_path), LOCAL, "worker-1"), is_of_task=True)

    first = positions()
    first.find(keys, 0, None)
    for step in (10, 20, 30):
        first.store(keys, step, "", {"input": "input", "batches": step // 2, "pipelines": [step]})
    found = positions().find(keys, 25, None)
    assert (found.batches, found.content["pipelines"]) == (10, [20])


@pytest.mark.thorough
def test_the_bad_examples_of_a_resumed_epoch_are_judged_against_all_of_it(tmp_path):
    """They come again, and 125 of them in a row, since all between them is left out."""
    path = write_records(tmp_path / "a.rec", range(800), bad=range(0, 800, 32))

    def input_fn():
        rows = tf.data.TFRecordDataset(path).map(load).map(lambda row: dict(row, id=row["id"] // 32))
        return rows.repeat(6).batch(155)

    with pytest.raises(ZeroDivisionError):
        LOOPS["estimator"](Job(tmp_path, input_fn, save_every=1, after_step={29: ZeroDivisionError()}))
    LOOPS["estimator"](Job(tmp_path, input_fn))
    assert seen(tmp_path) == sorted(6 * 31 * all_but(25))
