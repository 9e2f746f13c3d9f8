"""What a run says at its first step, and what it adds to the error that ends it."""

import logging

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import tf
from resilient_train._training import full_queues
from tests.support import FAST, build_model, estimator, jpeg, load, records_input, write_records
from tests.training.loops import LOOPS, Job


def briefing(home):
    (event,) = rt.load_report(home).of_kind("protection")
    return event.message


def test_a_guarded_run_says_so(tmp_path):
    LOOPS["estimator"](Job(tmp_path / "m", records_input(write_records(tmp_path / "a.rec", range(8)))))
    assert "Input: guarded" in briefing(tmp_path / "m") and "named and skipped" in briefing(tmp_path / "m")
    assert "start it with resilient-train run" in briefing(tmp_path / "m")


def test_what_will_stop_is_said_before_it_does_in_the_same_words(tmp_path):
    path = write_records(tmp_path / "a.rec", range(800), bad=[790])

    def input_fn():
        means = tf.data.Dataset.from_tensors(0.5).repeat().batch(100).make_one_shot_iterator().get_next()
        rows = tf.data.TFRecordDataset(path).map(load).batch(100).make_one_shot_iterator().get_next()
        return {"id": rows["id"] % 100, "mean": rows["mean"] * means}

    with pytest.raises(rt.PairingError) as stop:
        LOOPS["estimator"](Job(tmp_path / "m", input_fn))
    assert "A bad example: stops the run, since this input is paired by position" in briefing(tmp_path / "m")
    assert str(stop.value).rpartition("so later examples")[2] in briefing(tmp_path / "m")


def test_an_input_with_less_than_one_batch_is_named_in_the_error(tmp_path):
    path = write_records(tmp_path / "a.rec", range(3))
    with pytest.raises(tf.errors.OutOfRangeError, match="ended after 0 examples. Check that there is one whole batch"):
        with rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
            _, update = build_model(
                tf.data.TFRecordDataset(path).map(load).batch(4, True).make_one_shot_iterator().get_next()
            )
            session.run(tf.global_variables_initializer())
            session.run(update)


def test_a_loss_that_blew_up_before_the_script_gave_up_is_in_the_closing_statement(tmp_path):
    with pytest.raises(RuntimeError), rt.protect(FAST, model_dir=tmp_path), tf.Graph().as_default():
        loss = tf.square(tf.get_variable("w", initializer=1.0), "loss")
        update = tf.train.GradientDescentOptimizer(2.0).minimize(loss)
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            while session.run([update, loss])[1] < 1e6:
                pass
            raise RuntimeError("no use")
    assert "loss:0 had blown up, from 1 at the first step" in str(rt.load_report(tmp_path))


def test_an_enqueue_that_cannot_fit_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(full_queues, "WAIT_SECS", 0)
    policy = FAST.replace(on_event=lambda event: event.kind == "warning" and session.run(close))
    with rt.protect(policy, model_dir=tmp_path), tf.Graph().as_default(), tf.Session() as session:
        queue, items = tf.FIFOQueue(5, tf.float32, [()], name="items"), tf.placeholder(tf.float32, [None])
        close = queue.close(cancel_pending_enqueues=True)
        with pytest.raises(tf.errors.CancelledError):
            session.run(queue.enqueue_many(items), {items: np.ones(9)})
    assert "9 elements in items, whose capacity is 5" in rt.load_report(tmp_path).of_kind("warning")[0].message


def test_a_jpeg_that_decodes_only_in_part_is_named_and_kept(tmp_path):
    paths = [tmp_path / "{}.jpg".format(number) for number in range(4)]
    for number, path in enumerate(paths):
        path.write_bytes(jpeg(number, 64)[: 2000 if number == 2 else None])

    def read(path, number):
        image = tf.image.decode_jpeg(tf.read_file(path), 3, try_recover_truncated=True, acceptable_fraction=0.01)
        return {"id": number, "mean": tf.reduce_mean(tf.cast(image, tf.float32)) / 255}

    def input_fn():
        return tf.data.Dataset.from_tensor_slices((list(map(str, paths)), np.arange(4))).map(read).batch(2)

    report = rt.train(estimator(tmp_path / "m"), input_fn, policy=FAST)
    assert [event.message.partition(" is cut short")[0] for event in report.of_kind("warning")] == [str(paths[2])]
    assert (report.steps_run, report.bad_examples) == (2, ())


def test_a_line_has_the_librarys_name_and_data_begins_none(tmp_path, monkeypatch):
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    monkeypatch.setattr(logging.getLogger(), "handlers", [handler])

    def input_fn():
        texts = tf.data.Dataset.from_tensor_slices(["1", "x\nERROR: forged", "3"])
        return texts.map(lambda text: {"id": tf.string_to_number(text, tf.int64), "mean": 0.5}).batch(2)

    rt.train(estimator(tmp_path), input_fn, policy=FAST)
    (line,) = [line for line in lines if "forged" in line and "It is skipped" in line]
    assert line.startswith("resilient_train: ") and "\nERROR" not in line
