"""A hand-written loop of 12 steps with no global step. It saves after every third, and prints the steps it starts with.

Its weights count the steps. A mishap, as in "kill:7", comes once, before that step.
"""

import argparse
import glob
import os
import queue
import signal
import threading

from stock import first_time, tf

parser = argparse.ArgumentParser()
parser.add_argument("mishaps", nargs="*")
parser.add_argument("--directory", default="model")
parser.add_argument("--restore")
parser.add_argument("--resumes", action="store_true")
parser.add_argument("--keep", type=int, default=5)
parser.add_argument("--once", action="store_true", help="Leaves if the directory exists.")
options = parser.parse_args()
if options.once and os.path.exists(options.directory):
    parser.exit()


def happens(name, step):
    word = "{}:{}".format(name, step)
    return (word in options.mishaps and first_time(word)) or "always_" + word in options.mishaps


def load(first):
    for step in range(first, 13):
        if happens("loader_dies", step):
            raise OSError("image file is truncated")
        batches.put(-1.0 if happens("nan", step) else 1.0)


batches, directory = queue.Queue(), options.directory.format(pid=os.getpid())
batch, weights = tf.placeholder(tf.float32, []), tf.Variable([0.0, 0.0], name="weights")
train_op = tf.train.GradientDescentOptimizer(1.0).minimize(-tf.reduce_sum(weights * tf.sqrt(batch)))
saver = tf.train.Saver(max_to_keep=options.keep)
tf.gfile.MakeDirs(directory)
with tf.Session() as session:
    session.run(weights.initializer)
    source = tf.train.latest_checkpoint(directory) if options.resumes else options.restore
    if source:
        saver.restore(session, source)
    done = int(session.run(weights)[0])
    print(done)
    threading.Thread(target=load, args=(done + 1,), daemon=True).start()
    for step in range(done + 1, 13):
        if happens("tear", step):
            os.truncate(glob.glob(saver.last_checkpoints[-1] + ".data*")[0], 3)
        if happens("kill", step):
            os.kill(os.getpid(), signal.SIGKILL)
        session.run(train_op, {batch: batches.get()})
        if step % 3 == 0:
            saver.save(session, directory + "/net", step - done - 1)  # The numbers start afresh in each launch.
    print(int(session.run(weights)[0]))
