"""Trains a small CNN on JPEG records, and notes the time of each step. Its one argument is its settings, as JSON."""

import contextlib
import json
import os
import resource
import signal
import sys
import time

from benchmarks import corpus
from resilient_train._tf import tf

SETTINGS = json.loads(sys.argv[1])
FAULT_MARK = os.path.join(SETTINGS["model_dir"], "fault")
steps = []


def input_fn():
    records = tf.data.TFRecordDataset(SETTINGS["files"]).repeat().map(corpus.load, 2)
    if SETTINGS["way"] == "ignore_errors":
        records = records.apply(tf.data.experimental.ignore_errors())
    return records.batch(16).prefetch(1)


def loss_and_update(images, labels):
    for number in range(SETTINGS.get("ballast_tensors", 0)):
        tf.get_variable("ballast{}".format(number), [2500000], initializer=tf.ones_initializer())
    for number, width in enumerate(SETTINGS.get("widths", [32, 64, 64])):
        kernel = tf.get_variable("kernel{}".format(number), [3, 3, images.shape[-1], width])
        images = tf.nn.max_pool(tf.nn.relu(tf.nn.conv2d(images, kernel, [1] * 4, "SAME")), 2, 2, "SAME")
    logits = tf.matmul(tf.reduce_mean(images, [1, 2]), tf.get_variable("dense", [images.shape[-1], 10]))
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    return loss, tf.train.GradientDescentOptimizer(0.01).minimize(loss, tf.train.get_or_create_global_step())


def stepped():
    steps.append((time.time(), time.process_time()))
    if len(steps) == SETTINGS.get("turn_steps"):  # It reports on this turn, and waits for its next.
        print(json.dumps({"steps": steps[2:], "pid": os.getpid()}), flush=True)
        if not sys.stdin.readline():
            os._exit(0)
        del steps[:]
    if len(steps) == 3 and SETTINGS.get("fault") and not os.path.exists(FAULT_MARK):
        with open(FAULT_MARK, "w") as file:
            file.write(repr(time.time()))
        del steps[:]
        if SETTINGS["fault"] == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise tf.errors.UnavailableError(None, None, "A fault for the benchmark.")


def with_estimator():
    def model_fn(features, labels, mode):
        loss, update = loss_and_update(features, labels)
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=update)

    hook = tf.train.SessionRunHook()
    hook.after_run = lambda context, values: stepped()
    tf.estimator.Estimator(model_fn, SETTINGS["model_dir"]).train(input_fn, [hook], SETTINGS["steps"])


def with_slim():
    from tf_slim import learning

    def step(*args):
        result = learning.train_step(*args)
        stepped()
        return result

    tf.disable_eager_execution()
    loss, update = loss_and_update(*tf.data.make_one_shot_iterator(input_fn()).get_next())
    with tf.control_dependencies([update]):
        train_op = tf.identity(loss)
    learning.train(train_op, SETTINGS["model_dir"], step, number_of_steps=SETTINGS["steps"])


def protection():
    if SETTINGS["way"] != "protected":
        return contextlib.ExitStack()
    import resilient_train as rt

    return rt.protect(rt.Policy(backoff_secs=0))


with protection():
    {"estimator": with_estimator, "slim": with_slim}[SETTINGS.get("loop", "estimator")]()
print(json.dumps({"steps": steps, "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))
