"""The same small training job, as an Estimator, a Slim loop and a ``MonitoredTrainingSession``."""

import contextlib
import os
from unittest import mock

import numpy as np

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from resilient_train._tf.core import internal
from tests.support import FAST, build_model, estimator, numbers_input


def slim_learning():
    if VERSION < (1, 15):
        import tensorflow

        return tensorflow.contrib.slim.learning
    import tf_slim

    return tf_slim.learning


@contextlib.contextmanager
def slim_graph():
    """Slim's threads need eager execution off, which a script sees to once and for all."""
    context = internal("eager.context")
    with tf.Graph().as_default(), mock.patch.object(context, "default_execution_mode", context.GRAPH_MODE, create=True):
        yield


class Job:
    """``after_step`` maps a count of steps, over all sessions, to what is raised or called after that step."""

    def __init__(self, model_dir, input_fn=None, steps=None, save_every=None, spoil=None, after_step=()):
        self.model_dir, self.input_fn = str(model_dir), input_fn or numbers_input()
        self.steps, self.save_every, self.spoil = steps, save_every, spoil or (lambda features, loss: loss)
        self.left, self.runs = dict(after_step), 0

    def stepped(self):
        self.runs += 1
        action = self.left.pop(self.runs, None)
        if isinstance(action, BaseException):
            raise action
        if action:
            action()

    def hooks(self):
        hook = tf.train.SessionRunHook()
        hook.after_run = lambda context, values: self.stepped()
        return [hook]

    def estimator(self):
        return estimator(self.model_dir, self.spoil, self.save_every)

    def build(self):
        tf.set_random_seed(1)
        features = self.input_fn()
        if hasattr(features, "make_one_shot_iterator"):
            features = features.make_one_shot_iterator().get_next()
        loss, update = build_model(features, self.spoil)
        with tf.control_dependencies([update]):
            return tf.identity(loss)


def stock_estimator(job):
    job.estimator().train(job.input_fn, job.hooks(), max_steps=job.steps)


def wrapped_estimator(job, policy=FAST):
    rt.train(job.estimator(), job.input_fn, job.hooks(), max_steps=job.steps, policy=policy)


def wrapped_train_and_evaluate(job):
    # With an input that ends, the older runtimes would train on it again and again.
    specs = tf.estimator.TrainSpec(job.input_fn, job.steps, job.hooks()), tf.estimator.EvalSpec(numbers_input(2))
    rt.train_and_evaluate(job.estimator(), *specs, policy=FAST)


def stock_slim(job, train=None, **options):
    learning = slim_learning()
    with slim_graph():
        train_op, saver = job.build(), tf.train.Saver()

        def step(session, train_op, global_step, kwargs):
            result = learning.train_step(session, train_op, global_step, kwargs)
            if job.save_every and session.run(global_step) % job.save_every == 0:
                saver.save(session, os.path.join(job.model_dir, "model.ckpt"), global_step)
            job.stepped()
            return result

        return (train or learning.train)(
            train_op, job.model_dir, step, number_of_steps=job.steps, saver=saver, **options
        )


def wrapped_slim(job, policy=FAST, **options):
    input_fn = job.input_fn
    job.input_fn = rt.guard_input_fn(input_fn)
    try:
        return stock_slim(job, rt.slim.train, policy=policy, **options)
    finally:
        job.input_fn = input_fn


def stock_monitored(job):
    with tf.Graph().as_default():
        train_op = job.build()
        hooks = [tf.train.CheckpointSaverHook(job.model_dir, save_steps=job.save_every or 1000, saver=tf.train.Saver())]
        hooks += job.hooks() + ([tf.train.StopAtStepHook(last_step=job.steps)] if job.steps else [])
        with tf.train.MonitoredTrainingSession(
            checkpoint_dir=job.model_dir, hooks=hooks, save_checkpoint_secs=None
        ) as session:
            while not session.should_stop():
                session.run(train_op)


def protected(loop):
    def run(job, policy=FAST):
        with rt.protect(policy):
            loop(job)

    return run


#: One entry point for each kind of loop.
LOOPS = {"estimator": wrapped_estimator, "slim": wrapped_slim, "monitored": protected(stock_monitored)}


def times(factor, number, limit=None, gradient_only=False):
    """Spoils the loss at the example of that number, at most ``limit`` times. ``fired`` counts them."""

    def choose(ids):
        fires = number in np.ravel(ids) and (limit is None or len(spoil.fired) < limit)
        spoil.fired += [number] * int(fires)
        return np.float32(factor if fires else 1)

    def spoil(features, loss):
        chosen = tf.reshape(tf.py_func(choose, [features["id"]], tf.float32), [])
        if not gradient_only:
            return loss * chosen
        is_valid = tf.cast(tf.is_finite(chosen), tf.float32)
        return loss + (1 - is_valid) * tf.sqrt(loss - tf.stop_gradient(loss) + is_valid)  # A root is steep at 0.

    spoil.fired = []
    return spoil
