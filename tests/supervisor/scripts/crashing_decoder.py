"""Trains on 40 small files with a loader that really segfaults on those that say "crash". Prints what it has seen."""

import ctypes
import glob
import sys

import numpy as np
import tensorflow as tf

tf = getattr(getattr(tf, "compat", None), "v1", tf)


def load(path):
    with open(path, "rb") as file:
        text = file.read()
    if text == b"crash":
        ctypes.string_at(0)
    return np.int64(text)


def decode(path):
    return tf.reshape(tf.py_func(load, [path], tf.int64), [])


def input_fn():
    paths = sorted(glob.glob("data/*"))
    if sys.argv[1] == "queues":
        return tf.train.batch([decode(tf.train.string_input_producer(paths, 2).dequeue())], 2, num_threads=2)
    return tf.data.Dataset.from_tensor_slices(paths).shuffle(8).repeat(2).map(decode, 2).batch(2)


def model_fn(features, mode):
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, features)
    seen = tf.get_variable("seen", [40], tf.int64, tf.zeros_initializer(), trainable=False)
    with tf.control_dependencies([tf.scatter_add(seen, features, tf.ones_like(features))]):
        return tf.estimator.EstimatorSpec(
            mode, loss=tf.constant(0.0), train_op=tf.train.get_global_step().assign_add(1)
        )


estimator = tf.estimator.Estimator(model_fn, "model", tf.estimator.RunConfig(save_checkpoints_steps=3))
if sys.argv[2:] == ["predict"]:
    print(len(list(estimator.predict(input_fn))))
estimator.train(input_fn)
print(estimator.get_variable_value("seen").tolist())
