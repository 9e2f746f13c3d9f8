"""The API's own functions in a ``protect()`` block, around models that are quick to build."""

import functools
import types
from unittest import mock

import pytest
from object_detection import inputs, model_hparams, model_lib
from object_detection.builders import dataset_builder
from object_detection.legacy import trainer
from object_detection.utils import config_util, variables_helper

import resilient_train as rt
from resilient_train._detection import trainers
from resilient_train._tf import tf
from tests import damage
from tests.detection.examples import LABEL, TEXT, XMAX
from tests.detection_api import support
from tests.detection_api.support import GOOD, Project, records

MODULES = (config_util, dataset_builder, model_lib, trainer, variables_helper)


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project(tmp_path / "project")
    made.edit("shuffle_buffer_size: 16", "shuffle: false num_epochs: 1")
    monkeypatch.chdir(made.path)
    return made


def delivered(policy=None):
    """The boxes that the API's reader lets through to its decoder, by the name of their record."""
    with rt.protect(policy, model_dir="run"), tf.Graph().as_default(), tf.Session() as session:
        reader = config_util.get_configs_from_pipeline_file("ssd.config")["train_input_config"]
        undecoded = types.SimpleNamespace(decode=lambda record: record)
        with mock.patch.object(dataset_builder.decoder_builder, "build", lambda _: undecoded):
            dataset = inputs.INPUT_BUILDER_UTIL_MAP["dataset_build"](reader)
        found = session.run(dataset.batch(100).make_one_shot_iterator().get_next())
    features = [tf.train.Example.FromString(record).features.feature for record in found]
    return [(each["image/filename"].bytes_list.value[0].decode(), each[XMAX].float_list.value[:]) for each in features]


def test_each_substitute_is_put_in_and_taken_out():
    def functions():
        by_part = {module.__name__.rpartition(".")[2]: module for module in MODULES}
        return [getattr(by_part[part], name) for part, names in trainers._REPLACEMENTS.items() for name in names]

    before = functions()
    with rt.protect():
        assert [function.__wrapped__ for function in functions()] == before
    assert functions() == before


def test_exactly_the_good_records_reach_the_decoder(project):
    project.spoil_data()
    found = delivered(rt.Policy(max_bad_fraction=1))
    assert sorted(name for name, _ in found) == sorted(GOOD + ["cut-short.jpg"])  # Only the decoder can tell that.
    assert dict(found)["overshoot.jpg"] == [0.5, 1.0] and dict(found)["no-boxes.jpg"] == []


def test_num_classes_counts_as_well_as_the_label_map(project):
    project.edit("num_classes: 2", "num_classes: 1")
    changes = {"cats.jpg": {LABEL: [1, 1], TEXT: ["cat", "cat"]}}
    project.write("data/train-0.record", damage.framed(records("cat-and-dog.jpg", "cats.jpg", changes=changes)))
    assert [name for name, _ in delivered()] == ["cats.jpg"]
    assert "box 1 has class 2, but classes go from 1 to 1" in project.report("run").bad_examples[0].message


def test_a_class_that_the_label_map_leaves_out_is_counted_and_costs_no_record(project):
    texts = {"a.jpg": ["cow", "cow"], "b.jpg": ["cat", "cow"], "slip.jpg": ["cow", "dog "]}
    changes = {name: {TEXT: each} for name, each in texts.items()}
    project.write("data/train-0.record", damage.framed(records(*texts, changes=changes)))
    assert [name for name, _ in delivered()] == ["a.jpg", "b.jpg"]
    report = project.report("run")
    assert [(event.details["name"], event.times) for event in report.of_kind("warning")] == [("cow", 3)]
    assert "<dog >, which is not in the label map, though <dog> is" in report.bad_examples[0].message
    project.write("data/train-0.record", damage.framed(records("a.jpg", changes=changes)))
    with pytest.raises(rt.DataError, match="no box would be left to train on. They have <cow>"):
        delivered()


def test_what_does_not_go_to_the_decoder_is_not_checked(project):
    project.write("lines.txt", b"one\ntwo\n")
    with rt.protect(), tf.Graph().as_default(), tf.Session() as session:
        reader = config_util.get_configs_from_pipeline_file("ssd.config")["train_input_config"]
        lines = dataset_builder.read_dataset(tf.data.TextLineDataset, ["lines.txt"], reader)
        assert list(session.run(lines.batch(9).make_one_shot_iterator().get_next())) == [b"one", b"two"]


def test_a_script_with_an_input_of_its_own_needs_no_paths_in_the_config(project):
    project.edit("data/train-*", "PATH_TO_BE_CONFIGURED/train")
    project.save("pretrained/model.ckpt", {"backbone": [90]})
    assert fine_tune(project).final_step == 1


def test_the_checks_can_be_turned_off(project):
    project.write("data/train-0.record", damage.framed(records("a.jpg", changes={"a.jpg": {XMAX: [16.0, 24.0]}})))
    assert delivered(rt.Policy(check_detection=False)) == [("a.jpg", [16.0, 24.0])]


def fine_tune(project, steps=1):
    """Trains a model of 90 + 10 weights that loads the first 90 as ``model_lib`` does. Returns the report."""

    def model_fn(features, mode):
        backbone, head = tf.get_variable("backbone", [90]), tf.get_variable("head", [10])
        found = variables_helper.get_variables_available_in_checkpoint({"backbone": backbone}, "pretrained/model.ckpt")
        tf.train.init_from_checkpoint("pretrained/model.ckpt", found)
        loss = tf.reduce_sum(backbone) + tf.reduce_sum(head)
        step = tf.train.AdamOptimizer(0.0).minimize(loss, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)

    with rt.protect():
        made = model_lib.create_estimator_and_inputs(
            tf.estimator.RunConfig("run"),
            model_hparams.create_hparams(),
            "ssd.config",
            model_fn_creator=lambda *_: model_fn,
        )
        made["estimator"].train(lambda: tf.constant(0), max_steps=steps)
    return project.report("run")


def test_an_estimator_reports_its_share_once_and_not_when_it_resumes(project):
    project.save("pretrained/model.ckpt", {"backbone": [90]})
    project.fine_tune_from("pretrained/model.ckpt")
    fine_tune(project)
    report = fine_tune(project, steps=2)
    assert [event.details["share"] for event in report.of_kind("fine_tuned")] == [0.9]
    assert (report.final_step, report.fault_count) == (2, 0)
    assert set(tf.train.load_variable("run", "backbone")) == {0.25}


def test_a_checkpoint_of_another_shape_is_warned_of(project):
    project.save("pretrained/model.ckpt", {"backbone": [91]})
    project.fine_tune_from("pretrained/model.ckpt")
    warning = support.warnings(fine_tune(project))["fine_tune_checkpoint"]
    assert "restores 0.0% of the trainable weights (0 of 100)" in warning and "another shape: backbone" in warning


def test_the_legacy_trainer_is_stopped_if_the_checkpoint_restores_nothing(project, monkeypatch):
    def create_input_queue(*_):
        variables_helper.get_variables_available_in_checkpoint([tf.get_variable("w", [3])], "pretrained/model.ckpt")

    project.save("pretrained/model.ckpt", {"other": [3]})
    project.fine_tune_from("pretrained/model.ckpt")
    monkeypatch.setattr(trainer, "create_input_queue", create_input_queue)
    configs = config_util.get_configs_from_pipeline_file("ssd.config")  # Outside the block, as a script may.
    read = functools.partial(dataset_builder.build, configs["train_input_config"])
    with pytest.raises(rt.ModelMismatchError, match="restores 0.0%.*fine_tune_checkpoint_type"), rt.protect():
        trainer.train(read, types.SimpleNamespace, configs["train_config"], "", 0, 1, 1, True, 0, "", True, "run")
