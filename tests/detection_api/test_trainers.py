"""The unmodified trainers, from start to finish. Building a graph takes most of the time, so a run has many faults."""

import os
import shlex
import shutil

import numpy as np
import pytest

from resilient_train._tf import tf
from tests import damage, readmes
from tests.detection_api import support
from tests.detection_api.support import BAD, EXAMPLE, FIRST_LAYER, LEGACY, Project, records

pytestmark = pytest.mark.timeout(900)

STEPS = 6


def with_every_fault(path):
    project = Project(path)
    project.ranges = project.spoil_data()
    project.save("pretrained/model.ckpt", {FIRST_LAYER: [3, 3, 3, 8]})
    project.fine_tune_from("pretrained/model.ckpt")
    project.edit("num_steps: 60", "num_steps: {}".format(STEPS))
    # The faults come first, and the run ends before they come again.
    project.write("data/rest.record", damage.framed(records("rest.jpg") * 500))
    project.edit('"data/train-*.record"', '"data/train-*.record" input_path: "data/rest.record"')
    project.edit("shuffle_buffer_size: 16", "shuffle: false num_readers: 1")
    return project


@pytest.fixture(scope="module")
def legacy(tmp_path_factory):
    project = with_every_fault(tmp_path_factory.mktemp("legacy") / "project")
    project.edit('"data/eval.record"', '"PATH_TO_BE_CONFIGURED/eval.record"')  # This trainer does not evaluate.
    project.log = project.shell(
        "resilient-train run --max-bad-fraction=1 --save-interval-secs=0.001 {} "
        "--logtostderr --train_dir=run --pipeline_config_path=ssd.config".format(shlex.quote(LEGACY))
    )
    return project


def test_the_legacy_trainer_finishes_and_names_every_fault(legacy):
    report = legacy.report("run")
    assert (report.outcome, report.final_step) == ("finished", STEPS)
    support.assert_every_fault_is_named(report, legacy.ranges)
    assert set(support.warnings(report)) == {"overshoot.jpg", "turned.jpg", "fine_tune_checkpoint"}


def test_the_legacy_trainer_reports_the_share_that_was_restored(legacy):
    shapes = dict(tf.train.list_variables(str(legacy.path / "run")))
    trained = sum(int(np.prod(shape)) for name, shape in shapes.items() if name + "/Momentum" in shapes)
    (event,) = legacy.report("run").of_kind("fine_tuned")
    assert (event.details["restored_weights"], event.details["trainable_weights"]) == (216, trained)
    assert "MOSTLY RANDOM WEIGHTS" in legacy.log
    assert "restores {:.1%} of the trainable weights".format(216 / trained) in legacy.log


def test_the_legacy_trainer_saves_at_the_interval_that_is_asked_for(legacy):
    steps = {event.details["step"] for event in legacy.report("run").of_kind("checkpoint_saved")}
    assert steps - {0, STEPS}  # On its own it saves at the start, at the end and every ten minutes.


def test_the_example_runs_as_typed_and_falls_back_from_a_truncated_checkpoint(legacy, tmp_path):
    project = Project(tmp_path / "project")
    shutil.rmtree(str(project.path / "data"))
    run = project.path / "runs" / "legacy"
    shutil.copytree(str(legacy.path / "run"), str(run), ignore=shutil.ignore_patterns("resilient"))
    os.truncate(str(run / "model.ckpt-{}.data-00000-of-00001".format(STEPS)), 1000)
    older = max({int(path.stem.rpartition("-")[2]) for path in run.glob("*.index")} - {STEPS})

    for command in readmes.commands(EXAMPLE / "README.md", "Train"):
        project.shell(command)

    report = project.report("runs/legacy")
    assert (report.outcome, report.start_step, report.final_step) == ("finished", older, 60)
    (set_aside,) = report.checkpoints_set_aside
    assert "model.ckpt-{}".format(STEPS) in set_aside.message
    names = sorted(event.details["example_name"] for event in report.bad_examples)
    assert names == ["train-{:02}.jpg".format(number) for number in (2, 5, 8, 11, 14)]
    assert [event.details["path"] for event in report.damaged_ranges] == ["data/train-00001-of-00003.record"] * 2


def test_model_main_finishes_and_names_every_fault(tmp_path):
    project = with_every_fault(tmp_path / "project")
    changes = {name: change for name, (change, _) in BAD.items()}
    project.write("data/eval.record", damage.framed(records("one.jpg", "bad-00.jpg", "two.jpg", changes=changes)))
    (command,) = readmes.commands(EXAMPLE / "README.md", "model_main.py")
    launcher = os.path.join(os.path.dirname(__file__), "without_autograph.py")

    log = project.shell(command.replace(" -m ", " --max-bad-fraction=1 {} ".format(shlex.quote(launcher))))

    report = project.report("runs/estimator")
    assert (report.outcome, report.final_step) == ("finished", STEPS)
    support.assert_every_fault_is_named(report, project.ranges)
    in_evaluation = [event for event in report.bad_examples if event.details["mode"] == "eval"]
    assert [event.details["example_name"] for event in in_evaluation] == ["bad-00.jpg"]
    assert "Performing evaluation on 2 images" in log
    assert "this trainer never reads it" in support.warnings(report)["fine_tune_checkpoint"]
    assert list((project.path / "runs" / "estimator" / "export").glob("*/*/saved_model.pb"))
