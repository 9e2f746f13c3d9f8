"""State that no checkpoint holds is set back in a relaunch, or else the relaunch stops."""

import pytest

pytestmark = [pytest.mark.posix, pytest.mark.thorough]

SCRIPT = """
import os, numpy as np, tensorflow.compat.v1 as tf
tf.disable_eager_execution()

class Hook(tf.train.SessionRunHook):
    def __init__(self):
        self.steps, self.best = 0, None
    def after_run(self, context, values):
        self.steps, self.best = self.steps + 1, 1.0
        if self.steps == 15 and not os.path.exists("killed"):
            open("killed", "w").close()
            os.kill(os.getpid(), 9)
        if self.steps == 27:
            context.request_stop()

def from_python(values):
    values = iter(values)
    return tf.py_func(lambda: np.float32(next(values)), [], tf.float32)

def taken(dataset):
    return tf.data.make_one_shot_iterator(dataset).get_next()

count = tf.Variable(0.0, False, collections=[tf.GraphKeys.LOCAL_VARIABLES])
fed, batches = tf.placeholder(tf.float32, [1]), iter(np.arange(1.0, 40).reshape(-1, 1))
value, weight = {value}, tf.Variable(0.0)
update = tf.train.GradientDescentOptimizer(1.0).minimize(-weight * value, tf.train.get_or_create_global_step())
hooks = [Hook(), tf.train.StopAtStepHook(last_step=30)]
with tf.train.MonitoredTrainingSession(checkpoint_dir="model", save_checkpoint_steps=10, hooks=hooks) as session:
    while not session.should_stop():
        session.run(update, {{fed: next(batches)}} if value is fed else None)
print(int(tf.train.load_variable("model", "Variable_1")))
"""


def relaunched(bench, value):
    (bench.path / "train.py").write_text(SCRIPT.format(value=value))
    result = bench.finish(bench.start(script=["train.py"]))
    assert (bench.path / "killed").exists(), result.err
    return result


@pytest.mark.parametrize(
    "value",
    ["count.assign_add(1.0)", "taken(tf.data.Dataset.range(39).map(lambda _: from_python(range(1, 40))))"],
    ids=["local_variable", "python_in_a_map"],
)
def test_the_run_ends_where_its_hook_would_have_ended_it(bench, value):
    result = relaunched(bench, value)
    assert (result.code, result.out.split()) == (0, [str(sum(range(1, 28)))]), result.err


@pytest.mark.parametrize(
    "value, cause",
    [
        ("from_python(range(40))", "PyFunc begins anew"),
        ("from_python(np.random.rand(15))", "PyFunc begins anew"),
        ("fed", "holds the first batch again"),
    ],
    ids=["loader", "shuffled_loader_that_ends", "fed_batches"],
)
def test_batches_that_python_begins_anew_stop_the_relaunch(bench, value, cause):
    result = relaunched(bench, value)
    assert result.code == 1 and cause in result.err, result.err
