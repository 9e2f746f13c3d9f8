"""Trains for 15 steps in the way that its first argument names. Each further one is a mishap, as in "kill:7".

Without mishaps, step N trains on example N - 1. A mishap comes once, inside its step.
"""

import os
import signal
import sys
import time

from stock import first_time, print_seen, slim_learning, tally, tf


def hang_here():
    time.sleep(3600)


def pause():
    print("paused")
    sys.stdin.readline()


MISHAPS = {"kill": lambda: os.kill(os.getpid(), signal.SIGKILL), "hang": hang_here, "pause": pause}


def meet_mishaps(step):
    for name, mishap in MISHAPS.items():
        word = "{}:{}".format(name, step + 1)
        if word in sys.argv and first_time(word):
            mishap()
    return step


class SlowListener(tf.train.CheckpointSaverListener):
    def after_save(self, session, step):
        if step >= 2 and "slow_save" in sys.argv and first_time("slow_save"):
            time.sleep(4)


def model(number=None):
    step = tf.py_func(meet_mishaps, [tf.train.get_or_create_global_step()], tf.int64)
    with tf.control_dependencies([step]):
        return tally(tf.reshape(step if number is None else number, [1]))


def estimator():
    def model_fn(features, mode):
        loss, train_op = model(features)
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    trainer = tf.estimator.Estimator(model_fn, "model", tf.estimator.RunConfig().replace(save_checkpoints_steps=2))
    for first in range(0, 15, 5):

        def input_fn(first=first):
            return tf.data.Dataset.range(first, 100).make_one_shot_iterator().get_next(), None

        trainer.train(input_fn, steps=5, saving_listeners=[SlowListener()])


def slim():
    slim_learning().train(model()[0], "model", number_of_steps=15)


def monitored():
    train_op = model()[1]
    hooks = [tf.train.CheckpointSaverHook("model", save_steps=2), tf.train.StopAtStepHook(num_steps=15)]
    with tf.train.MonitoredTrainingSession(checkpoint_dir="model", hooks=hooks, save_checkpoint_secs=None) as session:
        while not session.should_stop():
            session.run(train_op)


def loop():
    train_op, saver = model()[1], tf.train.Saver()
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        if tf.train.latest_checkpoint("model"):
            saver.restore(session, tf.train.latest_checkpoint("model"))
        tf.gfile.MakeDirs("model")
        for step in range(session.run(tf.train.get_global_step()), 15):
            session.run(train_op)
            saver.save(session, "model/model.ckpt", step + 1)


globals()[sys.argv[1]]()
print_seen("model")
