"""A stock Horovod script, as its manual has them. Each rank reads a shard of its own.

Only rank 0 has a model directory. A fault happens once in a job, whatever the number of launches.
"""

import argparse
import os
import signal
import time

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("loop", choices=["estimator", "monitored", "slim", "plain"])
parser.add_argument("--steps", type=int, help="Without it, the input ends after one pass.")
parser.add_argument("--faults", nargs="*", default=[], help="Each is kind:rank:step.")
options = parser.parse_args()
hvd.init()
model_dir = None if hvd.rank() else "model"
SAVE_EVERY = 5


def fault_at(step):
    """Returns a factor for the loss."""
    for fault in options.faults:
        kind, rank, at = fault.split(":")
        if (int(rank), int(at)) != (hvd.rank(), step) or os.path.exists(fault):
            continue
        open(fault, "w").close()
        if kind == "nan":
            return np.float32("nan")
        if kind == "tear":
            os.truncate(tf.train.latest_checkpoint("model") + ".data-00000-of-00001", 3)
        if kind in ("kill", "tear"):
            os.kill(os.getpid(), signal.SIGKILL)
        if kind == "bug":
            raise KeyError("a mistake in the script")
        time.sleep(3600 if kind == "hang" else 0)
    return np.float32(1)


def input_fn():
    def parse(record):
        return tf.parse_single_example(record, {"id": tf.FixedLenFeature([], tf.int64)})

    records = tf.data.TFRecordDataset("shard{}.record".format(hvd.rank())).map(parse)
    return tf.data.make_one_shot_iterator((records.repeat() if options.steps else records).batch(1)).get_next()


def model(features):
    """The gradient of "seen" counts the examples of all ranks."""
    step = tf.train.get_or_create_global_step()
    seen = tf.get_variable("seen", [512], initializer=tf.zeros_initializer())
    factor = tf.reshape(tf.py_func(fault_at, [step], tf.float32), [])
    loss = -tf.reduce_sum(seen * tf.one_hot(features["id"], 512)) * factor
    optimizer = hvd.DistributedOptimizer(tf.train.GradientDescentOptimizer(hvd.size()))
    return loss, optimizer.minimize(loss, step)


def estimator():
    def model_fn(features, mode):
        loss, train_op = model(features)
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    config = tf.estimator.RunConfig(save_checkpoints_steps=SAVE_EVERY)
    hooks = [hvd.BroadcastGlobalVariablesHook(0)]
    tf.estimator.Estimator(model_fn, model_dir, config).train(input_fn, hooks, steps=options.steps)


def monitored():
    _, train_op = model(input_fn())
    hooks = [hvd.BroadcastGlobalVariablesHook(0)]
    hooks += [tf.train.StopAtStepHook(last_step=options.steps)] if options.steps else []
    with tf.train.MonitoredTrainingSession(
        checkpoint_dir=model_dir, hooks=hooks, save_checkpoint_steps=SAVE_EVERY
    ) as session:
        while not session.should_stop():
            session.run(train_op)


def slim():
    import tf_slim

    loss, update = model(input_fn())
    with tf.control_dependencies([update]):
        train_op = tf.identity(loss)
    with tf.control_dependencies([hvd.broadcast_global_variables(0)]):
        broadcast = tf.no_op()
    has_broadcast = []

    def step_fn(session, *args):
        if not has_broadcast:
            has_broadcast.append(session.run(broadcast))
        return tf_slim.learning.train_step(session, *args)

    tf_slim.learning.train(train_op, model_dir, step_fn, number_of_steps=options.steps, save_interval_secs=1)


def plain():
    _, train_op = model(input_fn())
    saver, step = tf.train.Saver(), tf.train.get_global_step()
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        newest = model_dir and tf.train.latest_checkpoint(model_dir)
        if newest:
            saver.restore(session, newest)
        session.run(hvd.broadcast_global_variables(0))
        for done in range(session.run(step) + 1, options.steps + 1):
            session.run(train_op)
            if model_dir and done % SAVE_EVERY == 0:
                saver.save(session, model_dir + "/model.ckpt", done)


globals()[options.loop]()
