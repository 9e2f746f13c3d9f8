"""``protect()`` around code that names no directory, or that does more than train."""

import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests.input.test_queues import hand_written_loop
from tests.support import (
    FAST,
    all_but,
    estimator,
    failing_sessions,
    load,
    names,
    numbers_input,
    records_input,
    write_records,
)


@pytest.mark.tf14
def test_a_plain_session_is_retried_and_the_default_directory_is_named(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    left = failing_sessions(monkeypatch, 2)
    with rt.protect(FAST), tf.Graph().as_default(), tf.Session() as session:
        assert session.run(tf.constant(3)) == 3
    assert (left, len(rt.load_report(tmp_path / "resilient_train_run").retries)) == ([], 2)
    assert str(tmp_path / "resilient_train_run") in caplog.text


@pytest.mark.tf14
def test_a_healthy_block_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rt.protect(), tf.Graph().as_default(), tf.Session() as session:
        session.run(tf.constant(3))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["one-shot", "reinitialisable", "feedable"])
def test_a_hand_written_loop_over_a_dataset(tmp_path, kind):
    path = write_records(tmp_path / "a.rec", range(9), bad=[2], flip=[6])
    with rt.protect(model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        dataset, feeds, found = tf.data.TFRecordDataset(path).map(load).batch(2), {}, []
        iterator = dataset.make_one_shot_iterator()
        if kind == "reinitialisable":
            iterator = tf.data.Iterator.from_structure(dataset.output_types, dataset.output_shapes)
            session.run(iterator.make_initializer(dataset))
        elif kind == "feedable":
            feeds = {tf.placeholder(tf.string, []): session.run(iterator.string_handle())}
            iterator = tf.data.Iterator.from_string_handle(*feeds, dataset.output_types, dataset.output_shapes)
        batch = iterator.get_next()
        with pytest.raises(tf.errors.OutOfRangeError):
            while True:
                found.extend(session.run(batch, feeds)["id"])
    report = rt.load_report(tmp_path)
    assert (found, names(report.bad_examples + report.damaged_ranges)) == (all_but(9, 2, 6), ["a.rec", "img2.jpg"])


def test_the_directory_comes_from_the_estimator_and_an_export_needs_no_library(tmp_path):
    input_fn = records_input([write_records(tmp_path / "a.rec", range(9), bad=[2])])

    def serving_input():
        features = {"id": tf.placeholder(tf.int64, [None])}
        return tf.estimator.export.ServingInputReceiver(features, features)

    with rt.protect():
        model = estimator(tmp_path / "m").train(input_fn)
        assert model.evaluate(input_fn)["skipped_examples"] == model.evaluate(input_fn)["skipped_examples"] == 1
        exported = model.export_savedmodel(str(tmp_path / "export"), serving_input)
    assert names(rt.load_report(tmp_path / "m").bad_examples) == ["img2.jpg"] * 2
    assert len(list((tmp_path / "m" / "resilient").glob("events-*-eval-*"))) == 1
    with tf.Graph().as_default() as graph, tf.Session() as session:
        tf.saved_model.loader.load(session, ["serve"], exported)
    assert not [op for op in graph.get_operations() if "PyFunc" in op.type or "resilient" in op.name]


def test_a_wrapped_call_inside_a_block_is_one_run(tmp_path):
    with rt.protect():
        report = rt.train(estimator(tmp_path), numbers_input(3))
    assert (report.steps_run, len(rt.load_report(tmp_path).of_kind("run_started"))) == (3, 1)


@pytest.mark.tf14
@pytest.mark.skipif(VERSION >= (1, 12), reason="tf.data is guarded")
def test_a_guard_that_cannot_be_built_warns_once(tmp_path):
    def build():
        return tf.data.Dataset.range(4).map(tf.negative).map(tf.negative).batch(2).make_one_shot_iterator().get_next()

    with rt.protect(model_dir=tmp_path):
        assert hand_written_loop(build) == [0, 1, 2, 3]
    (warning,) = rt.load_report(tmp_path).of_kind("warning")
    assert "not guarded" in warning.message
