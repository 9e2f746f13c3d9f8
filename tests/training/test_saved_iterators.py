"""An iterator that checkpoints hold is stock's until its first fault, and then goes on with guards."""

import contextlib
import os

import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from resilient_train._training import iterator_file
from tests import damage
from tests.marks import thorough, thorough_except
from tests.support import (
    FAST,
    FailAt,
    all_but,
    build_model,
    estimator,
    experimental,
    load,
    names,
    seen,
    unavailable,
    write_records,
)

COUNT = 60
WAYS = ["hook", "one_shot"]


def examples(path, seed=None, epochs=1):
    data = tf.data.TFRecordDataset(path).map(load)
    return (data if seed is None else data.shuffle(16, seed or None)).repeat(epochs).batch(4)


def saved(iterator):
    tf.add_to_collection(tf.GraphKeys.SAVEABLE_OBJECTS, experimental.make_saveable_from_iterator(iterator))
    return iterator


def train(directory, way, data, hooks=(), runner=None, **limit):
    def input_fn():
        return data() if way == "hook" else saved(data().make_one_shot_iterator()).get_next()

    model = estimator(directory / "model", save_every=2)
    own = [experimental.CheckpointInputPipelineHook(model)] if way == "hook" else []
    if runner:
        return runner(model, input_fn, own, **limit)
    return rt.train(model, input_fn, [*own, *hooks], policy=FAST, **limit)


def stock(model, *args, **kwargs):
    return model.train(*args, **kwargs)


@pytest.mark.parametrize("way", thorough_except(WAYS, "hook"))
def test_a_healthy_run_takes_turns_with_stock(tmp_path, way):
    path = write_records(tmp_path / "a.rec", range(COUNT))
    for runner in [None, stock, None, stock]:
        train(tmp_path, way, lambda: examples(path), runner=runner, steps=3)
    assert seen(tmp_path / "model") == list(range(48))
    assert iterator_file.FILE not in os.listdir(str(tmp_path / "model"))


@pytest.mark.parametrize("way", thorough_except(WAYS, "hook"))
@pytest.mark.parametrize("seed", [thorough(None), 3])
def test_it_finishes_on_each_good_example(tmp_path, way, seed):
    path = write_records(tmp_path / "a.rec", range(COUNT), bad=[29], flip=[41])
    report = train(tmp_path, way, lambda: examples(path, seed, 2))
    assert seen(tmp_path / "model") == sorted(all_but(COUNT, 29, 41) * 2)
    assert names(report.bad_examples) == ["img29.jpg"]


@pytest.mark.parametrize("way", thorough_except(WAYS, "one_shot"))
def test_later_calls_go_on_where_it_was_before_and_after_the_fault(tmp_path, way):
    path = write_records(tmp_path / "a.rec", range(COUNT), bad=[35], flip=[50])
    for steps in [3, 7, 7, None]:
        train(tmp_path, way, lambda: examples(path, 3, 2), steps=steps)
    assert seen(tmp_path / "model") == sorted(all_but(COUNT, 35, 50) * 2)


@pytest.mark.thorough
@pytest.mark.parametrize("way", WAYS)
def test_lost_sessions_before_and_after_the_fault(tmp_path, way):
    path = write_records(tmp_path / "a.rec", range(COUNT), bad=[25])
    failures = FailAt({3: unavailable(), 8: unavailable(), 13: unavailable()})
    train(tmp_path, way, lambda: examples(path), [failures])
    assert (seen(tmp_path / "model"), failures.left) == (all_but(COUNT, 25), {})


@pytest.mark.thorough
def test_stock_loads_a_checkpoint_from_after_the_fault(tmp_path):
    path = write_records(tmp_path / "a.rec", range(COUNT), bad=[9])
    train(tmp_path, "one_shot", lambda: examples(path), steps=4)
    train(tmp_path, "one_shot", lambda: examples(path), runner=stock, steps=1)
    assert seen(tmp_path / "model") == sorted(all_but(17, 9) + [0, 1, 2, 3])


@pytest.mark.thorough
@pytest.mark.parametrize("has_cache_file", [False, True])
def test_one_that_cannot_begin_anew_gets_a_warning_and_a_fault_names_the_file(tmp_path, has_cache_file):
    def input_fn():
        return examples(path).cache(str(tmp_path / "cache")) if has_cache_file else examples(path, 0)

    path = write_records(tmp_path / "a.rec", range(COUNT), bad=[29])

    def model_fn(features, mode):
        return tf.estimator.EstimatorSpec(mode, None, *build_model(features))

    model = tf.estimator.Estimator(model_fn, str(tmp_path))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"a\.rec"):
        rt.train(model, input_fn, [experimental.CheckpointInputPipelineHook(model)])
    assert "is not guarded" in rt.load_report(tmp_path).of_kind("warning")[0].message


@pytest.mark.thorough
@pytest.mark.parametrize("way", WAYS)
def test_one_that_ignores_errors_has_guards_from_its_first_batch(tmp_path, way):
    path = write_records(tmp_path / "a.rec", range(COUNT), bad=[29], flip=[6])
    for steps in [4, 5, None]:
        train(tmp_path, way, lambda: examples(path, 3).apply(experimental.ignore_errors()), steps=steps)
    assert seen(tmp_path / "model") == all_but(COUNT, 6, 29)


@pytest.mark.thorough
def test_one_that_no_saver_has_resumes_as_any_other(tmp_path):
    path = write_records(tmp_path / "a.rec", range(COUNT), bad=[25])

    def input_fn():
        iterator = examples(path).make_one_shot_iterator()
        experimental.make_saveable_from_iterator(iterator)
        return iterator.get_next()

    failures = FailAt({3: unavailable(), 12: unavailable()})
    rt.train(estimator(tmp_path, save_every=2), input_fn, [failures], policy=FAST)
    assert (seen(tmp_path), failures.left) == (all_but(COUNT, 25), {})


@pytest.mark.parametrize("bad", [thorough([]), [30]])
@pytest.mark.parametrize("every", [3, thorough(1)])
def test_the_hooks_checkpoints_may_be_of_other_steps_than_the_models(tmp_path, every, bad):
    path, model = write_records(tmp_path / "a.rec", range(COUNT), bad=bad), estimator(tmp_path / "model", save_every=2)
    hook = experimental.CheckpointInputPipelineHook(estimator(tmp_path / "model", save_every=every))
    failures = FailAt({3: unavailable(), 7: unavailable(), 14: unavailable()})
    rt.train(model, lambda: examples(path, 3), [hook, failures], policy=FAST)
    assert (seen(tmp_path / "model"), failures.left) == (all_but(COUNT, *bad), {})


@pytest.mark.parametrize("made_after", thorough_except(["nothing", "a run", "a step"], "a run"))
@pytest.mark.parametrize("is_one_shot", [thorough(True), False])
def test_a_checkpoint_object_may_hold_it(tmp_path, made_after, is_one_shot):
    path, found = write_records(tmp_path / "a.rec", range(COUNT), bad=[30]), []
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        iterator = (
            examples(path).make_one_shot_iterator() if is_one_shot else examples(path).make_initializable_iterator()
        )
        features = iterator.get_next()
        step = features["id"], build_model(features)[1]
        checkpoint = tf.train.Checkpoint(iterator=iterator) if made_after == "nothing" else None
        start = tf.global_variables_initializer(), [] if is_one_shot else iterator.initializer
        session.run(start)
        checkpoint = tf.train.Checkpoint(iterator=iterator) if made_after == "a run" else checkpoint
        found += session.run(step)[0].tolist()
        checkpoint = checkpoint or tf.train.Checkpoint(iterator=iterator)
        prefix = checkpoint.save(str(tmp_path / "m"))
        assert (tmp_path / iterator_file.FILE).exists() == (made_after == "a step")
        with tf.Session() as later, contextlib.suppress(tf.errors.OutOfRangeError):
            later.run(start)
            checkpoint.restore(prefix).run_restore_ops()
            while True:
                found += later.run(step)[0].tolist()
    assert found == all_but(COUNT, 30)


@contextlib.contextmanager
def loop(tmp_path, data):
    """Gives a function that trains for some steps, and returns their ids."""
    with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        dataset = data()
        iterator = saved(tf.data.Iterator.from_structure(dataset.output_types, dataset.output_shapes))
        features, initializer = iterator.get_next(), iterator.make_initializer(dataset)
        step, saver = build_model(features)[1], tf.train.Saver()

        def ids(steps=COUNT):
            found = []
            with contextlib.suppress(tf.errors.OutOfRangeError):
                for _ in range(steps):
                    found += session.run([features["id"], step])[0].tolist()
            return found

        session.run([tf.global_variables_initializer(), initializer])
        yield session, initializer, saver, ids


def test_a_loop_starts_it_anew_and_goes_back_to_its_checkpoints(tmp_path):
    path, good = write_records(tmp_path / "a.rec", range(COUNT), flip=[13]), all_but(COUNT, 13)
    with loop(tmp_path, lambda: examples(path)) as (session, initializer, saver, ids):
        assert ids(2) == good[:8]
        before = saver.save(session, str(tmp_path / "before"))
        assert ids(4) == good[8:24]
        after = saver.save(session, str(tmp_path / "after"))
        assert ids() == good[24:]
        session.run(initializer)
        assert ids() == good
        for prefix, first in [(before, 8), (after, 24), (before, 8)]:
            saver.restore(session, prefix)
            assert ids() == good[first:]


@pytest.mark.thorough
def test_a_kill_inside_a_save_leaves_the_checkpoint_its_position(tmp_path):
    path = write_records(tmp_path / "a.rec", range(COUNT), flip=[1])
    with loop(tmp_path, lambda: examples(path)) as (session, _, saver, ids):
        ids(2)
        run, notes = session.run, []

        def noting(*args, **kwargs):
            with contextlib.suppress(FileNotFoundError):
                notes.append((tmp_path / iterator_file.FILE).read_bytes())
            return run(*args, **kwargs)

        session.run = noting
        prefix = saver.save(session, str(tmp_path / "m"), 2)
    (tmp_path / iterator_file.FILE).write_bytes(notes[0])
    os.utime(prefix + ".index")
    with loop(tmp_path, lambda: examples(path)) as (session, _, saver, ids):
        saver.restore(session, prefix)
        assert ids() == list(range(9, COUNT))


@pytest.mark.thorough
@pytest.mark.skipif(VERSION < (2, 0), reason="Stock TensorFlow segfaults on such an error.")
def test_an_error_that_quotes_binary_data(tmp_path):
    path = write_records(tmp_path / "a.rec", range(30))
    with open(path, "ab") as file:
        file.write(damage.framed([b"\xff\xfe\x80"]))
    with loop(tmp_path, lambda: examples(path, epochs=2)) as (session, _, saver, ids):
        first = ids(2)
        saver.restore(session, saver.save(session, str(tmp_path / "m")))
        assert first + ids() == list(range(30)) * 2
