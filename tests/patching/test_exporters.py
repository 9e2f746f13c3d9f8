"""An exporter's failure is told from one of training or evaluation."""

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests.support import estimator, numbers_input
from tests.training.test_going_nowhere import serving_input


def both(model_dir, exporter, hooks=()):
    specs = (
        tf.estimator.TrainSpec(numbers_input(), 4),
        tf.estimator.EvalSpec(numbers_input(), 1, "", hooks, exporter, 0, 0),
    )
    rt.train_and_evaluate(estimator(model_dir, save_every=2), *specs)
    return rt.load_report(model_dir)


def test_the_exporter_and_its_checkpoint_are_named(tmp_path):
    with pytest.raises(rt.EvaluationError, match=r"exporter 'latest' that failed, on \S+model.ckpt-2.*ZeroDivision"):
        both(tmp_path, tf.estimator.LatestExporter("latest", lambda: 1 / 0))


def test_an_event_file_that_the_best_exporter_fails_on_is_named_and_read_in_part(tmp_path):
    with tf.Graph().as_default():
        writer = tf.summary.FileWriter(str(tmp_path / "eval"), filename_suffix=".cut")
    writer.add_summary(tf.Summary(value=[tf.Summary.Value(tag="loss", simple_value=1e9)]), 1)
    writer.add_summary(tf.Summary(value=[tf.Summary.Value(tag="bleu", simple_value=3)]), 1)
    writer.close()
    report = both(tmp_path, tf.estimator.BestExporter("best", serving_input))
    (warning,) = report.of_kind("warning")
    assert "exporter 'best'" in warning.message and ".cut" in warning.message
    assert report.final_step == 4 and list(tmp_path.glob("export/best/*/saved_model.pb"))
