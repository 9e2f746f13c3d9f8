"""Evaluates and exports every second step up to 8, where the loss is lowest at step 4. It is killed once at step 5."""

import os
import signal

from stock import first_time, tf


class Kill(tf.train.SessionRunHook):
    def after_run(self, run_context, run_values):
        if run_context.session.run(tf.train.get_global_step()) == 5 and first_time("kill"):
            os.kill(os.getpid(), signal.SIGKILL)


def model_fn(features, mode):
    step = tf.train.get_global_step()
    return tf.estimator.EstimatorSpec(mode, features, tf.abs(tf.cast(step, tf.float32) - 4), tf.assign_add(step, 1))


def input_fn():
    return tf.data.Dataset.from_tensors({"x": [1.0]}).repeat()


serve = tf.estimator.export.build_raw_serving_input_receiver_fn({"x": tf.placeholder(tf.float32, [None])})
tf.estimator.train_and_evaluate(
    tf.estimator.Estimator(model_fn, "model", tf.estimator.RunConfig(save_checkpoints_steps=2)),
    tf.estimator.TrainSpec(input_fn, 8, [Kill()]),
    tf.estimator.EvalSpec(input_fn, 1, exporters=tf.estimator.BestExporter("best", serve), throttle_secs=0),
)
