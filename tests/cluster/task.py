"""One task of a stock ``train_and_evaluate`` job. It is killed when the file down-<type> appears, and stays down."""

import json
import os
import signal
import sys
import threading
import time

DOWN = "down-" + json.loads(os.environ["TF_CONFIG"])["task"]["type"]


def die_when_told():
    while not os.path.exists(DOWN):
        time.sleep(0.02)
    os.kill(os.getpid(), signal.SIGKILL)


import tensorflow  # noqa: E402

tf = tensorflow.compat.v1 if tensorflow.__version__.startswith("2") else tensorflow
if tf is not tensorflow:
    tf.disable_v2_behavior()


def shorten_tensorflows_sleeps():
    """A worker waits 5 s before it starts, and 30 s whenever the variables are not there yet."""
    sys.modules[tf.estimator.TrainSpec.__module__]._DELAY_SECS_PER_WORKER = 0
    construct = tf.train.SessionManager.__init__
    tf.train.SessionManager.__init__ = lambda self, **given: construct(self, **dict(given, recovery_wait_secs=0.5))


class Pace(tf.train.SessionRunHook):
    """Keeps the job from ending before the file "hurry" is there."""

    def after_run(self, run_context, run_values):
        if not os.path.exists("hurry"):
            time.sleep(0.4)


def load(record):
    spec = {"id": tf.FixedLenFeature([], tf.int64), "image/encoded": tf.FixedLenFeature([], tf.string)}
    features = tf.parse_single_example(record, spec)
    return {"id": features["id"], "mean": tf.reduce_mean(tf.to_float(tf.image.decode_jpeg(features["image/encoded"])))}


def model_fn(features, mode):
    seen = tf.get_variable("seen", [512], tf.int64, tf.zeros_initializer(), trainable=False)
    loss = tf.square(tf.get_variable("weight", initializer=0.0) - tf.reduce_mean(features["mean"]))
    count = tf.scatter_add(seen, features["id"], tf.ones_like(features["id"]), use_locking=True)
    step = tf.train.GradientDescentOptimizer(0.1).minimize(loss, tf.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=tf.group(count, step))


def input_of(config):
    return lambda: tf.data.TFRecordDataset(config.task_type + ".record").map(load).repeat().batch(8)


def main(max_steps):
    while os.path.exists(DOWN):
        time.sleep(0.02)
    threading.Thread(target=die_when_told, daemon=True).start()
    shorten_tensorflows_sleeps()
    config = tf.estimator.RunConfig("model", save_checkpoints_secs=1, keep_checkpoint_max=50)
    tf.estimator.train_and_evaluate(
        tf.estimator.Estimator(model_fn, config=config),
        tf.estimator.TrainSpec(input_of(config), max_steps, hooks=[Pace()]),
        tf.estimator.EvalSpec(input_of(config), steps=1, start_delay_secs=0, throttle_secs=3),
    )


main(int(sys.argv[1]))
