"""TensorFlow 2.16 and later."""

import subprocess
import sys

import pytest

import resilient_train as rt
from resilient_train._tf import VERSION

pytestmark = pytest.mark.skipif(VERSION < (2, 16), reason="It has an Estimator.")

SUPPORTED = "Every release from 1.12 to 2.15 is supported"
EAGER = """
import tensorflow as tf
print(sum(int(batch[0]) for batch in tf.data.Dataset.range(10).map(lambda number: 2 * number).batch(1)))
"""
GRAPH = """
import tensorflow.compat.v1 as tf
tf.disable_v2_behavior()
number = tf.data.make_one_shot_iterator(tf.data.Dataset.range(10).map(lambda number: 2 * number)).get_next()
with tf.train.MonitoredTrainingSession() as session:
    print(sum(session.run(number) for _ in range(10)))
"""


def supervised(source, home):
    (home / "train.py").write_text(source)
    command = [sys.executable, "-m", "resilient_train", "run", "train.py"]
    return subprocess.run(command, cwd=str(home), stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8")


def test_a_wrapped_call_says_what_is_supported():
    with pytest.raises(ImportError, match=SUPPORTED):
        rt.train(object(), lambda: None, steps=1)


@pytest.mark.parametrize("source", [EAGER, GRAPH], ids=["eager", "graph"])
def test_a_script_that_needs_no_estimator_runs_as_in_stock(source, tmp_path):
    done = supervised(source, tmp_path)
    assert (done.returncode, done.stdout) == (0, "90\n"), done.stderr


def test_a_script_that_needs_one_is_told_what_is_supported(tmp_path):
    done = supervised("import tensorflow.compat.v1 as tf\ntf.estimator.Estimator", tmp_path)
    assert done.returncode == 1 and SUPPORTED in done.stderr
