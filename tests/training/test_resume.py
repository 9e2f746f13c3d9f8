"""After a recovery, the input goes on from the restored step."""

import itertools

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests import damage
from tests.marks import thorough_except
from tests.support import FAST, all_but, load, numbers_input, queue_input, seen, stored, unavailable, write_records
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
def test_the_time_for_catching_up_is_bounded_and_the_prefix_is_not_repeated(tmp_path, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(
        "resilient_train._training.input_position.InputPosition.__init__.__defaults__", (lambda: next(ticks),)
    )
    path = write_records(tmp_path / "a.rec", range(400))
    job = Job(
        tmp_path / "m",
        lambda: tf.data.TFRecordDataset(path).repeat().map(load).batch(1),
        steps=310,
        save_every=100,
        after_step={305: unavailable()},
    )
    LOOPS["estimator"](job, FAST.replace(max_catch_up_secs=100))
    (warning,) = rt.load_report(tmp_path / "m").of_kind("warning")
    assert "cannot be restored within" in warning.message
    assert next(ticks) < 100
    assert seen(tmp_path / "m").count(0) == 1


@pytest.mark.tf14
def test_a_queue_goes_on_roughly_and_says_so(tmp_path):
    input_fn = queue_input([write_records(tmp_path / "a.rec", range(40))], threads=1)
    LOOPS["estimator"](Job(tmp_path, input_fn, save_every=2, after_step={5: unavailable()}))
    (event,) = rt.load_report(tmp_path).of_kind("input_resumed")
    assert "roughly" in event.message
    assert seen(tmp_path) == all_but(40)


@pytest.mark.thorough
def test_an_input_that_has_shrunk_starts_anew_and_says_so(tmp_path):
    with pytest.raises(ZeroDivisionError):
        LOOPS["estimator"](Job(tmp_path, numbers_input(9), save_every=2, after_step={7: ZeroDivisionError()}))
    LOOPS["estimator"](Job(tmp_path, numbers_input(3)))
    assert "it has changed" in rt.load_report(tmp_path).retries[0].message
    assert seen(tmp_path) == sorted(all_but(6) + all_but(3))


@pytest.mark.parametrize("content", [b"", b"[]", b'{"v": 1, "positions": 3}'])
@pytest.mark.thorough
def test_a_garbled_position_file_never_stops_a_run(tmp_path, content):
    LOOPS["estimator"](Job(tmp_path, steps=2))
    (tmp_path / "resilient" / "position.json").write_bytes(content)
    LOOPS["estimator"](Job(tmp_path, steps=4))
    assert stored(tmp_path, "global_step") == 4
