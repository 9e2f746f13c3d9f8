"""``run --dry-run`` on real scripts."""

import json
import os
import re
import subprocess
import sys
import textwrap

import pytest

from resilient_train._tf import datasets
from tests import support
from tests.check.support import findings, tree, write

HEAD = """
import os, pathlib, shutil
import resilient_train as rt
from tests.support import *
"""
needs_datasets = pytest.mark.skipif(not datasets.SUPPORTED, reason="tf.data is not guarded")


@pytest.fixture
def dry_run(cli, monkeypatch):
    root = os.path.dirname(os.path.dirname(support.__file__))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([root, os.environ.get("PYTHONPATH", "")]))

    def run(script, *options):
        status, text = cli("run", "--dry-run", "--json", *options, write("train.py", HEAD + textwrap.dedent(script)))
        if status == 2:
            return text
        result = json.loads(text)
        assert status == bool(result["faults"])
        return result

    return run


def bad_images(*numbers):
    return sorted(("undecodable_image", "img{}.jpg".format(number)) for number in numbers)


@needs_datasets
def test_every_bad_example_is_named_and_the_model_directory_is_left_as_it_was(dry_run):
    bad = range(3, 300, 5)  # Far past the budget, and past the steps that the script trains for.
    support.write_records("a.record", range(300), bad, flip=[10])
    support.estimator("model").train(support.numbers_input(), steps=1)
    before = tree("model")
    result = dry_run("""
        print("this is no JSON")
        shutil.rmtree("model")
        os.makedirs("model")
        tf.gfile.DeleteRecursively("model")
        tf.gfile.Copy("train.py", "model/pipeline.config")
        with tf.Graph().as_default():
            tf.summary.FileWriter("model").flush()
        input_fn = rt.guard_input_fn(records_input(["a.record"], epochs=None), model_dir="model")
        try:
            rt.train(estimator("model"), input_fn, steps=2, policy=rt.Policy(max_bad_fraction=0))
        finally:
            open("model/after", "w")
    """)
    assert findings(result, "name") == [("damaged_range", None), ("run_warning", None), *bad_images(*bad)]
    assert result["checked"][0]["batches"] == 60
    assert tree("model") == before


@pytest.mark.parametrize("bad", [(0, 17, 41), pytest.param((), marks=pytest.mark.thorough)])
def test_the_queues_of_slim_are_read_once(dry_run, bad):
    support.write_records("a.record", range(42), bad)
    result = dry_run("""
        if VERSION >= (2, 0):
            tf.disable_v2_behavior()
        tf.gfile.MakeDirs("model/export")
        pathlib.Path("model/logs").mkdir()
        pathlib.Path("model/logs/flags.txt").write_text("written by the script")
        _, train_op = build_model(queue_input(["a.record"], epochs=None)())
        rt.slim.train(train_op, "model", number_of_steps=1)
    """)
    assert findings(result, "name") == bad_images(*bad)
    assert result["checked"][0]["batches"] == (10 if bad else 11) and not os.path.exists("model")


@needs_datasets
@pytest.mark.thorough
def test_a_healthy_input_that_a_hook_starts_has_no_finding(dry_run):
    support.write_records("a.record", range(10))
    result = dry_run("""
        class Start(tf.train.SessionRunHook):
            def after_create_session(self, session, coord):
                session.run(self.iterator.initializer, {self.path: "a.record"})

        def input_fn():
            Start.path = tf.placeholder(tf.string, [])
            Start.iterator = records_input(Start.path, epochs=None)().make_initializable_iterator()
            return Start.iterator.get_next()

        train, evaluate = tf.estimator.TrainSpec(input_fn, hooks=[Start()]), tf.estimator.EvalSpec(input_fn)
        tf.estimator.train_and_evaluate(estimator("model"), train, evaluate)
    """)
    assert findings(result) == [] and result["checked"][0]["batches"] == 3 and not os.path.exists("model")


@needs_datasets
@pytest.mark.thorough
def test_an_endless_generator_is_left_and_that_is_said(dry_run):
    result = dry_run("""
        import itertools
        values = lambda: (float("nan") if at == 7 else 1.0 for at in itertools.count())
        estimator("model").train(lambda: tf.data.Dataset.from_generator(values, tf.float32).batch(1), steps=5)
    """)
    assert findings(result, "name") == [("not_checked", None), ("not_finite_batch", "batch 8")]


@needs_datasets
@pytest.mark.thorough
@pytest.mark.parametrize(
    "fault, words",
    [("os.abort()", "SIGABRT"), ("time.sleep(600)", "No batch came for 5 s"), ("misspelt", "NameError")],
)
def test_what_would_stop_the_run_is_a_fault(dry_run, fault, words):
    script = """
        import time
        def work(number):
            return {} if number == 5 else number
        input_fn = lambda: tf.data.Dataset.range(9).map(lambda x: tf.py_func(work, [x], tf.int64))
        estimator("model").train(input_fn)
    """
    result = dry_run(script.format(fault), *["--hang-timeout-secs=5"] * ("sleep" in fault))
    assert [words in message for kind, message in findings(result, "message") if kind == "input_stops"] == [True]


@pytest.mark.thorough
def test_a_loop_of_the_scripts_own_is_ended_before_its_first_step(dry_run):
    text = dry_run("""
        with tf.Graph().as_default(), tf.Session() as session:
            _, train_op = build_model({"id": tf.constant([0], tf.int64), "mean": tf.constant([1.0])})
            session.run(tf.global_variables_initializer())
            session.run(train_op)
            open("trained", "w")
    """)
    assert "trains in a loop of its own" in text and not os.path.exists("trained")


@needs_datasets
def test_no_file_that_was_there_is_deleted_or_changed(dry_run):
    ways = [
        "os.remove(path); open(path, 'x').close()",
        "pathlib.Path(path).unlink(); os.symlink('train.py', path)",
        "shutil.rmtree(folder); os.makedirs(folder); shutil.copy2('train.py', path)",
        "os.unlink('file', dir_fd=os.open(folder, os.O_RDONLY)); os.rmdir(folder)",
        "os.rename(folder, 'backup'); os.mkdir(folder)",
        "shutil.move(path, 'model'); assert open('model/file').read() == 'old'",
        "open('new', 'w').close(); os.replace('new', path); assert not os.path.exists('new')",
        "pathlib.Path(path).write_text('new'); assert open(path).read() == 'new'",
        "open(file=path, mode='a').write('er'); assert pathlib.Path(path).read_text() == 'older'",
        "os.write(os.open(path, os.O_WRONLY), b'new')",
        "os.truncate(path, 0)",
        "os.symlink(os.path.abspath(path), 'model/link'); open('model/link', 'w')",
        "os.system('rm -r ' + folder); os.system('echo new > ' + path)",
        "subprocess.check_call(['cp', 'train.py', path])",
        "tf.gfile.Remove(path)",
        "tf.gfile.Rename(path, 'model/renamed')",
        "tf.gfile.Copy('train.py', path, overwrite=True)",
        "tf.gfile.GFile('file://' + os.path.abspath(path), 'w').write('new')",
        "tf.python_io.TFRecordWriter(path).close()",
        "tf.train.write_graph(tf.Graph(), folder, 'file')",
    ]
    for number in range(len(ways)):
        os.makedirs("old/{}".format(number))
        write("old/{}/file".format(number), "old")
    before = tree("old")
    script = """
        import subprocess
        os.mkdir("model")
        for number, way in enumerate({!r}):
            folder, path = "old/%d" % number, "old/%d/file" % number
            exec(way)
        pathlib.Path("own").write_text("new")
        os.remove("own")
        estimator("model").train(numbers_input(4))
    """
    warnings = " ".join(message for _, message in findings(dry_run(script.format(ways)), "message"))
    assert all(re.search(r"old/{}\b".format(number), warnings) for number in range(len(ways)))
    assert tree("old") == before and sorted(os.listdir(".")) == ["old", "train.py"]


def test_a_script_that_never_trains_is_no_success(cli):
    status, text = cli("run", "--dry-run", write("train.py", "pass"))
    assert status == 2 and "ended before it came to Estimator.train" in text


@needs_datasets
@pytest.mark.parametrize(
    "change, line",
    [
        ("", "A bad example: is named and skipped, up to 5% of the input."),
        (".apply(experimental.scan(0, lambda n, row: (n + 1, row)))", "A bad example: stops the run, since"),
    ],
)
@pytest.mark.thorough
def test_it_says_what_the_real_run_says_at_its_first_step(dry_run, change, line):
    support.write_records("a.record", range(20))
    result = dry_run('estimator("model").train(lambda: records_input(["a.record"])(){})'.format(change))
    *lines, _ = result["checked"][0]["protection"]
    assert len(lines) == 4 and any(each.startswith(line) for each in lines), lines
    real = subprocess.run([sys.executable, "-m", "resilient_train", "run", "train.py"], stderr=subprocess.PIPE)
    assert "\n  ".join(lines) in real.stderr.decode()
