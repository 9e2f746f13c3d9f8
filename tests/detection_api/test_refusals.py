"""Mistakes that stop the unmodified trainers before their first step."""

import os

import pytest
from object_detection import model_lib  # noqa: F401 (imported once, for the forked trainers)
from object_detection.legacy import trainer  # noqa: F401

from tests import damage
from tests.detection_api.support import FIRST_LAYER, LEGACY, MODEL_MAIN, Project

TRAINERS = {"legacy": (LEGACY, "--train_dir=run"), "model_main": (MODEL_MAIN, "--model_dir=run")}
DATA = "pretrained/model.ckpt.data-00000-of-00001"


@pytest.fixture(params=sorted(TRAINERS))
def command(request):
    return TRAINERS[request.param]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("data/train-0.record", b"", "DataError: data/train-0.record: it is empty"),
        ("data/train-0.record", b"<!DOCTYPE html><html></html>", "data/train-0.record: it is an HTML page"),
        ("data/label_map.pbtxt", b"item { id: 1 name: 'a' id: 2 name: 'b' }", "one item holds several classes"),
    ],
)
def test_a_file_is_judged_by_its_content(project, command, name, content, words):
    project.write(name, content)
    assert words in project.refusal(*command)
    report = project.report("run")
    assert report.outcome == "stopped" and words in report.reason


def test_all_wrong_paths_are_named_at_once(project, command):
    project.edit("data/train-*", "PATH_TO_BE_CONFIGURED/train")
    project.edit("data/label_map", "label_map")
    project.fine_tune_from("pretrained/model.ckpt")
    refusal = project.refusal(*command)
    for field in ("input_path", "label_map_path", "fine_tune_checkpoint"):
        assert field + " names nothing that exists" in refusal


@pytest.mark.parametrize(
    "path, spoil, words",
    [
        ("pretrained/absent.ckpt", lambda data: None, "names nothing that exists"),
        (DATA, lambda data: None, "Give the prefix: pretrained/model.ckpt"),
        ("pretrained/model.ckpt", lambda data: damage.flip_in_file(data, 50), "fine_tune_checkpoint is damaged"),
    ],
    ids=["missing", "one_file", "flipped"],
)
def test_a_bad_fine_tune_checkpoint_is_refused(project, command, path, spoil, words):
    project.save("pretrained/model.ckpt", {FIRST_LAYER: [3, 3, 3, 8]})
    spoil(project.path / DATA)
    project.fine_tune_from(path)
    refusal = project.refusal(*command)
    assert refusal.startswith("CheckpointError: " + path) and words in refusal


def test_a_config_that_the_api_cannot_parse_is_explained(project, command):
    project.write("ssd.config", (project.path / "ssd.config").read_text().encode("utf-16"))
    assert "ssd.config: it is saved as UTF-16" in project.refusal(*command)


def test_model_main_does_not_train_up_to_an_evaluation_that_must_fail(project):
    (project.path / "data" / "eval.record").unlink()
    assert "For evaluation, data/eval.record: input_path names nothing" in project.refusal(*TRAINERS["model_main"])


def test_model_main_stops_if_its_only_checkpoint_is_truncated(project):
    project.save("run/model.ckpt-7", {FIRST_LAYER: [3, 3, 3, 8]})
    os.truncate(str(project.path / "run" / "model.ckpt-7.data-00000-of-00001"), 100)
    refusal = project.refusal(*TRAINERS["model_main"])
    assert refusal.startswith("CheckpointError") and "model.ckpt-7" in refusal
