"""Each state of the newest checkpoint, on real files."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._cli import main
from resilient_train._tf import VERSION, tf
from tests import damage
from tests.support import FAST, estimator, numbers_input, seen, stored

pytestmark = pytest.mark.tf14


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Stock TensorFlow's checkpoints of steps 1 to 3."""
    directory = tmp_path_factory.mktemp("original")
    estimator(directory, save_every=1, keep_checkpoint_max=3).train(numbers_input(), steps=3)
    return directory


@pytest.fixture
def model_dir(original, tmp_path):
    shutil.copytree(str(original), str(tmp_path / "model"))
    return tmp_path / "model"


def part(directory, ending, step=3):
    return next(directory.glob("model.ckpt-{}.{}*".format(step, ending)))


def resave(directory, step, **values):
    """Writes a checkpoint again, with other values."""
    prefix = str(directory / "model.ckpt-{}".format(step))
    reader = tf.train.NewCheckpointReader(prefix)
    with tf.Graph().as_default(), tf.Session() as session:
        tensors = {name: values.get(name, reader.get_tensor(name)) for name in reader.get_variable_to_shape_map()}
        saver = tf.train.Saver({name: tf.Variable(value) for name, value in tensors.items()})
        session.run(tf.global_variables_initializer())
        saver.save(session, prefix, write_meta_graph=False, write_state=False)


def cut(path, keep):
    path.write_bytes(path.read_bytes()[:keep])


DAMAGE = {
    "data cut": lambda d: cut(part(d, "data"), 100),
    "data empty": lambda d: cut(part(d, "data"), 0),
    "data flipped": lambda d: damage.flip_in_file(part(d, "data"), 2000),
    "data missing": lambda d: part(d, "data").unlink(),
    "index flipped": lambda d: damage.flip_in_file(part(d, "index"), 20),
    "index cut": lambda d: cut(part(d, "index"), 30),
    "index missing": lambda d: part(d, "index").unlink(),
    "all missing": lambda d: [path.unlink() for path in d.glob("model.ckpt-3.*")],
    "NaN": lambda d: resave(d, 3, weights=np.float32([1, np.nan, 1])),
    "infinity in a slot": lambda d: resave(d, 3, **{"weights/Momentum": np.float32([np.inf] * 3)}),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_checkpoint_is_set_aside(model_dir, kind):
    DAMAGE[kind](model_dir)
    before = {path.name: path.read_bytes() for path in model_dir.glob("model.ckpt-3.*")}
    report = rt.train(estimator(model_dir), numbers_input(), max_steps=3)
    assert (report.start_step, report.final_step) == (2, 3)
    assert [event.details["name"] for event in report.checkpoints_set_aside] == ["model.ckpt-3"]
    assert {path.name: path.read_bytes() for path in model_dir.glob("resilient/set_aside/*/*")} == before


@pytest.mark.parametrize("content", [None, b"", b"\0" * 200, b'model_checkpoint_path: "mod', b"\xff\xfe\x00m"])
def test_a_lost_state_file_is_rebuilt(model_dir, content):
    (model_dir / "checkpoint").unlink() if content is None else (model_dir / "checkpoint").write_bytes(content)
    report = rt.train(estimator(model_dir, keep_checkpoint_max=3), numbers_input(), steps=1)
    assert (report.start_step, len(report.of_kind("state_repaired"))) == (3, 1)
    assert sorted(path.stem for path in model_dir.glob("*.index")) == ["model.ckpt-2", "model.ckpt-3", "model.ckpt-4"]


def as_if_killed(model_dir):
    """Takes the end of the last run out of its ledger."""
    ledger = max(model_dir.glob("resilient/events-*"), key=lambda path: path.stat().st_mtime)
    *lines, last = ledger.read_bytes().splitlines(keepends=True)
    assert b"run_ended" in last
    ledger.write_bytes(b"".join(lines))


@pytest.mark.parametrize("meaning, start", [("go on", 4), pytest.param("start", 0, marks=pytest.mark.posix)])
def test_a_state_file_that_is_deleted_after_an_orderly_end_stops_with_both_commands(model_dir, meaning, start):
    rt.train(estimator(model_dir), numbers_input(), steps=1)
    (model_dir / "checkpoint").unlink()
    with pytest.raises(rt.CheckpointError, match="ended in order"), rt.protect():
        tf.train.latest_checkpoint(str(model_dir))
    for _ in range(2):
        with pytest.raises(rt.CheckpointError, match="ended in order") as raised:
            rt.train(estimator(model_dir), numbers_input(), steps=1)
    command = re.search("To {}.*?: (.*)".format(meaning), str(raised.value)).group(1)
    assert (main(["repair", str(model_dir)]) if "repair " in command else subprocess.call(command, shell=True)) == 0
    assert rt.train(estimator(model_dir), numbers_input(), steps=1).start_step == start


def test_after_a_kill_the_state_file_is_rebuilt_and_only_an_unfinished_save_is_removed(model_dir):
    unique = "0123456789abcdef" * 2
    strangers = ["model.ckpt-1_temp_" + unique, "model.ckpt-0.data-00000-of-00001"]
    for name in strangers:
        (model_dir / name).touch()
        os.utime(str(model_dir / name), (1, 1))
    rt.train(estimator(model_dir), numbers_input(), steps=1)
    as_if_killed(model_dir)
    (model_dir / "checkpoint").unlink()
    assert rt.train(estimator(model_dir), numbers_input(), steps=1).start_step == 4
    as_if_killed(model_dir)
    unfinished = ["model.ckpt-9.data-00000-of-00001", "model.ckpt-9.index.tempstate77", "checkpoint.tmp" + unique]
    others = ["best-9.data-00000-of-00001", "model.ckpt_temp", "model.ckpt-8.index", "model.ckpt-8.data-00000-of-00001"]
    (model_dir / ("model.ckpt-9_temp_" + unique) / "part").mkdir(parents=True)
    for name in unfinished + others:
        (model_dir / name).touch()
    before = set(os.listdir(str(model_dir)))
    rt.train(estimator(model_dir), numbers_input(), max_steps=5)
    assert before - set(os.listdir(str(model_dir))) == {"model.ckpt-9_temp_" + unique, *unfinished}


def test_a_damaged_meta_file_and_crlf_are_no_fault(model_dir):
    cut(part(model_dir, "meta"), 50)
    (model_dir / "checkpoint").write_bytes((model_dir / "checkpoint").read_bytes().replace(b"\n", b"\r\n"))
    report = rt.train(estimator(model_dir), numbers_input(), steps=1)
    assert (report.start_step, report.of_kind("state_repaired", "checkpoint_set_aside")) == (3, ())


def test_a_copied_directory_leaves_the_original_alone(original, model_dir):
    paths = [str(original / "model.ckpt-{}".format(step)) for step in (1, 2, 3)]
    tf.train.update_checkpoint_state(str(model_dir), paths[-1], paths)
    before = sorted(os.listdir(str(original)))
    report = rt.train(estimator(model_dir, save_every=1, keep_checkpoint_max=1), numbers_input(), steps=4)
    assert (report.start_step, report.of_kind("state_repaired")[0].details["condition"]) == (3, "moved")
    assert sorted(os.listdir(str(original))) == before


def test_a_state_file_that_names_an_older_checkpoint_is_obeyed(model_dir):
    (model_dir / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-2"\n')
    cut(part(model_dir, "data", 2), 10)
    assert rt.train(estimator(model_dir), numbers_input(), steps=1).start_step == 1


def test_with_no_good_checkpoint_the_run_stops_and_changes_nothing(model_dir):
    for step in (1, 2, 3):
        cut(part(model_dir, "data", step), 10)
    before = sorted(os.listdir(str(model_dir)))
    with pytest.raises(rt.CheckpointError, match="(?s)model.ckpt-3.*model.ckpt-1"):
        rt.train(estimator(model_dir), numbers_input(), steps=1)
    assert sorted(set(os.listdir(str(model_dir))) - {"resilient"}) == before


def test_one_kept_checkpoint_still_leaves_a_fallback(tmp_path):
    rt.train(estimator(tmp_path, save_every=1, keep_checkpoint_max=1), numbers_input(), steps=3)
    assert [path.stem for path in tmp_path.glob("*.index")] == ["model.ckpt-3"]
    damage.flip_in_file(part(tmp_path, "data"), 2000)
    assert rt.train(estimator(tmp_path, keep_checkpoint_max=1), numbers_input(), max_steps=5).start_step == 2
    assert seen(tmp_path) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "change, line",
    [
        (lambda: tf.get_variable("extra", [2]), r"extra: float32 \[2\] in the model, not in the checkpoint"),
        (lambda: tf.get_variable("size", [5]), r"size: float32 \[5\] in the model, float32 \[4\] in the checkpoint"),
        (lambda: tf.get_variable("size", [4], tf.float64), r"size: float64 \[4\] in the model, float32 \[4\]"),
    ],
)
def test_a_changed_model_stops_and_lists_the_differences(tmp_path, change, line):
    def having(make):
        return estimator(tmp_path, lambda features, loss: (make(), loss)[1])

    having(lambda: tf.get_variable("size", [4])).train(numbers_input(), steps=1)
    with pytest.raises(rt.ModelMismatchError, match=line) as raised:
        rt.train(having(change), numbers_input(), steps=1)
    is_silent_in_stock = VERSION >= (2, 0) and "5" in line  # A resource variable takes a value of any shape.
    assert is_silent_in_stock or isinstance(raised.value.__cause__, tf.errors.OpError)
    assert not rt.load_report(tmp_path).of_kind("retry", "checkpoint_set_aside")


def test_trackers_that_are_not_finite_on_purpose_condemn_nothing(tmp_path):
    def with_trackers(features, loss):
        tf.Variable(np.inf, name="best_loss")
        tf.Variable([np.nan] * 4, name="history", trainable=False)
        return loss

    for _ in range(2):
        report = rt.train(estimator(tmp_path, with_trackers), numbers_input(), steps=2)
    assert (report.final_step, report.of_kind("checkpoint_set_aside", "rollback")) == (4, ())


@pytest.mark.skipif(VERSION < (1, 12), reason="no warm start")
def test_a_warm_start_path_is_never_replaced(model_dir, tmp_path):
    def starting_from(path):
        return tf.estimator.Estimator(estimator(tmp_path).model_fn, str(tmp_path / "new"), warm_start_from=str(path))

    with pytest.raises(rt.CheckpointError, match="Give the prefix.*model.ckpt-3$"):
        rt.train(starting_from(part(model_dir, "index")), numbers_input(), steps=1)
    cut(part(model_dir, "data"), 10)
    with pytest.raises(Exception, match="Read less bytes|model.ckpt-3"):
        rt.train(starting_from(model_dir / "model.ckpt-3"), numbers_input(), steps=1, policy=FAST)
    assert part(model_dir, "data").exists()


def test_evaluation_sets_nothing_aside(model_dir):
    cut(part(model_dir, "data"), 10)
    with rt.protect(FAST), pytest.raises(rt.CheckpointError, match="model.ckpt-3 cannot be restored"):
        estimator(model_dir).evaluate(numbers_input(), steps=1)
    assert part(model_dir, "data").exists()


def test_the_hook_alone_falls_back(model_dir):
    cut(part(model_dir, "data"), 10)
    estimator(model_dir).train(numbers_input(), [rt.hooks.CheckpointGuardHook()], steps=5)
    assert stored(model_dir, "global_step") == 7
    assert len(rt.load_report(model_dir).checkpoints_set_aside) == 1
