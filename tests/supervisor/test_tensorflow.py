"""An unmodified TensorFlow script survives the death of its process."""

import pytest

pytestmark = pytest.mark.tf14

SCRIPT = """
    import os, signal
    import tensorflow
    tf = tensorflow.compat.v1 if tensorflow.__version__.startswith("2") else tensorflow

    def first_time(name):
        return not os.path.exists(name) and not os.mkdir(name)

    def model_fn(features, mode):
        weight = tf.get_variable("weight", initializer=0.0)
        train_op = tf.group(weight.assign_add(features), tf.train.get_global_step().assign_add(1))
        return tf.estimator.EstimatorSpec(mode, loss=tf.identity(weight), train_op=train_op)

    class Killer(tf.train.SessionRunHook):
        steps = 0
        def before_run(self, _):
            self.steps += 1
            if self.steps == 10 and first_time("killed"):
                os.kill(os.getpid(), signal.SIGKILL)

    session_config = tf.ConfigProto()
    if first_time("aborted"):  # Stands in for the driver: a check in TensorFlow's native code fails.
        session_config.session_inter_op_thread_pool.add().num_threads = -1
    config = tf.estimator.RunConfig().replace(save_checkpoints_steps=2, session_config=session_config)
    estimator, killer = tf.estimator.Estimator(model_fn, "model", config), Killer()
    for epoch in range(3):
        estimator.train(lambda: (tf.constant(1.0), None), [killer], steps=5)
    print([float(tf.train.load_variable("model", name)) for name in ("global_step", "weight")])
"""


def test_an_abort_in_session_creation_and_a_kill_leave_the_steps_exact(bench):
    bench.write(SCRIPT, puppet=False)
    result = bench.finish(bench.start())
    assert result[:2] == (0, "[15.0, 15.0]\n"), result.err
    abort, kill = bench.report().of_kind("relaunch")
    assert "SIGABRT" in abort.message and "Check failed" in abort.message
    assert kill.details["diagnosis"] == "killed" and 5 < kill.details["step"] < 10
    assert bench.report().outcome == "finished"
