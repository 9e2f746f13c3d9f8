"""``check`` and ``repair`` on checkpoints that stock TensorFlow wrote."""

import os
import shutil

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests.check.support import PLAIN, findings, read, tree, write
from tests.damage import flip_in_file, framed

pytestmark = pytest.mark.thorough


def prefix(step):
    return os.path.join("model", "model.ckpt-{}".format(step))


def data(step):
    return prefix(step) + ".data-00000-of-00001"


def save(*values):
    with tf.Graph().as_default(), tf.Session() as session:
        weights, step = tf.Variable([0.0] * 64, name="weights"), tf.train.get_or_create_global_step()
        saver = tf.train.Saver(save_relative_paths=True)
        for number, value in enumerate(values, 1):
            weights.load([value] * 64, session)
            step.load(number, session)
            saver.save(session, os.path.join("model", "model.ckpt"), number, write_meta_graph=False)


def test_a_sound_directory_needs_nothing(check, cli):
    save(1, 2)
    before = tree()
    result = check("model")
    assert (findings(result), result["checked"][0]["resume_from"]) == ([], prefix(2))
    status, text = cli("repair", "model")
    assert status == 0 and "nothing to mend" in text and tree() == before


def test_repair_makes_stock_tensorflow_resume_where_check_said(check, cli):
    save(1, 2, float("nan"), 4)
    flip_in_file(data(4), 20)
    write("model/train.record", framed(PLAIN))
    before = tree()

    result = check("model")
    assert findings(result, "path") == [("bad_checkpoint", prefix(4)), ("non_finite_checkpoint", prefix(3))]
    assert result["checked"][0]["resume_from"] == prefix(2)
    status, text = cli("repair", "model", "--dry-run")
    assert (status, text.count("would set aside"), tree()) == (0, 2, before)

    status, text = cli("repair", "model")
    assert status == 0 and "train.record: left alone" in text
    assert tf.train.latest_checkpoint("model") == prefix(2)
    assert before[data(4)] in tree("model/resilient").values()
    assert len(rt.load_report("model").checkpoints_set_aside) == 2
    assert findings(check("model")) == []


def test_a_garbled_state_file_is_written_again(check, cli):
    save(1, 2)
    write("model/checkpoint", bytes(80))
    assert findings(check("model")) == [("state_file",)]
    assert (cli("repair", "model")[0], tf.train.latest_checkpoint("model")) == (0, prefix(2))


@pytest.mark.parametrize(
    "named, words",
    [
        (r"C:\\work\\model.ckpt-2", "paths of Windows, so stock TensorFlow finds no checkpoint"),
        (r"runs\\model.ckpt-2", "paths of Windows, so stock TensorFlow finds no checkpoint"),
        ("/gone/model.ckpt-2", "moved or copied from"),
        ("{}/original/model.ckpt-2", "stock TensorFlow would resume from"),
    ],
)
def test_what_is_said_of_stock_tensorflow_is_what_it_does(check, cli, named, words):
    save(1, 2)
    shutil.copytree("model", "original")
    write("model/checkpoint", 'model_checkpoint_path: "{}"\r\n'.format(named.format(os.getcwd())))
    message = dict(findings(check("model"), "message"))["state_file"]
    try:
        stock = "would resume" if tf.train.latest_checkpoint("model") else "finds no checkpoint"
    except tf.errors.NotFoundError:
        stock = "would fail"
    assert words in message and stock in message
    assert (cli("repair", "model")[0], tf.train.latest_checkpoint("model")) == (0, prefix(2))


def test_what_a_healthy_project_holds_is_no_fault(check):
    save(1, 2)
    with tf.Graph().as_default() as graph:
        tf.train.get_or_create_global_step()
    tf.train.write_graph(graph, "model", "graph.pbtxt")
    write("model/events.out.tfevents.1.host", framed([tf.Event(step=1, wall_time=1).SerializeToString()]))
    write("model/model.ckpt-3_temp_{}/part-00000-of-00001.data-00000-of-00001".format("a" * 32), b"half")
    for name in ("train.py", "requirements.txt", "pom.xml", "env/pyvenv.cfg", "env/lib/broken.png"):
        write(name, "<project/>" if name == "pom.xml" else "numpy")
    assert findings(check(".")) == findings(check(*os.listdir("."))) == findings(check("model/*")) == []
    assert check("model/graph.pbtxt")["not_checked"][0]["note"] == "it is a graph"


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_with_no_good_checkpoint_nothing_is_changed(check, cli, options):
    save(1)
    write(data(1), read(data(1))[:10])
    before = tree()
    assert findings(check("model")) == [("bad_checkpoint",), ("no_good_checkpoint",)]
    assert (cli("repair", "model", *options)[0], tree()) == (1, before)


@pytest.mark.parametrize("argument", ["pretrained", "pretrained/model.ckpt", "pretrained/model.ckpt.index"])
def test_a_lone_checkpoint_is_found_by_its_folder_its_prefix_or_a_part(check, argument):
    save(float("nan"))
    os.mkdir("pretrained")
    for ending in (".index", ".data-00000-of-00001"):
        shutil.copy(prefix(1) + ending, "pretrained/model.ckpt" + ending)
    assert findings(check(argument)) == [("non_finite_checkpoint",)]
