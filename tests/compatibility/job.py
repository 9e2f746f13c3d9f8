"""The training job behind each release's model directory. Its checkpoints must fit it for good, so do not change it."""

import os

import resilient_train as rt
from resilient_train._tf import tf

COUNT, BAD, DAMAGED = 40, 5, 9


def rejected():
    """The examples that the model cannot take. The first release could not train past such a one."""
    return [3, 30] if os.path.exists("has_rejected_examples") else []


def input_fn():
    return tf.data.TFRecordDataset("train.record").map(lambda text: tf.string_to_number(text, tf.int64)).batch(2)


def model_fn(features, mode):
    seen = tf.get_variable("seen", [COUNT], tf.int64, tf.zeros_initializer(), trainable=False)
    weight = tf.get_variable("weight", initializer=1.0)
    loss = tf.reduce_mean(tf.square(weight - tf.cast(features, tf.float32)))
    for number in rejected():
        loss += tf.reduce_sum(tf.gather([0.0], tf.cast(tf.equal(features, number), tf.int32) * 255))
    with tf.control_dependencies([tf.scatter_add(seen, features, tf.ones_like(features))]):
        train_op = tf.train.GradientDescentOptimizer(0.1).minimize(loss, tf.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)


def train(*hooks):
    """Returns the report, and how often each example has been trained on."""
    estimator = tf.estimator.Estimator(model_fn, "model", tf.estimator.RunConfig(save_checkpoints_steps=4))
    report = rt.train(estimator, input_fn, hooks, policy=rt.Policy(backoff_secs=0))
    return report, estimator.get_variable_value("seen").tolist()
