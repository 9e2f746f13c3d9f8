"""What the scripts here share. None of them knows of resilient_train."""

import importlib
import os

import tensorflow

tf = tensorflow.compat.v1 if tensorflow.__version__.startswith("2") else tensorflow
if tf is not tensorflow:
    tf.disable_v2_behavior()


def slim_learning():
    try:
        return importlib.import_module("tf_slim").learning
    except ImportError:
        return tf.contrib.slim.learning


def first_time(name):
    if os.path.exists(name):
        return False
    open(name, "w").close()
    return True


def tally(ids, size=512):
    """A loss and a training op that count each example in the variable "seen"."""
    seen = tf.get_variable("seen", [size], tf.int64, tf.zeros_initializer(), trainable=False)
    with tf.control_dependencies([tf.scatter_add(seen, ids, tf.ones_like(ids))]):
        with tf.control_dependencies([tf.train.get_or_create_global_step().assign_add(1)]):
            loss = tf.identity(1.0)
    return loss, loss.op


def print_seen(directory):
    counts = tf.train.load_variable(directory, "seen")
    print([number for number, count in enumerate(counts) for _ in range(count)])
