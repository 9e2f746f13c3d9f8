"""Goodput under kills: the time of a stock run without faults, over the time that a run really takes.

A step sleeps, as one that waits for a GPU does. So the sides use little of the processor, and run at the same time.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

STEP_SECS = 0.05
#: For each side: what comes before the script, and the seconds between its saves.
SIDES = {
    "resilient-train run": (["-m", "resilient_train", "run"], 600),
    "stock in a shell loop": ([], 600),
    "the same, saving every 10 s": ([], 10),
}


def train(model_dir, steps, megabytes, save_secs):
    import tensorflow.compat.v1 as tf

    def model_fn(features, mode):
        for number in range(megabytes):
            tf.get_variable("ballast{}".format(number), [250000], initializer=tf.ones_initializer())
        loss = tf.reduce_mean(tf.square(tf.get_variable("w", []) - tf.cast(features % 2, tf.float32)))
        update = tf.train.GradientDescentOptimizer(0.01).minimize(loss, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=update)

    with open(model_dir + ".pid", "w") as file:
        file.write(str(os.getpid()))
    hook = tf.train.SessionRunHook()
    hook.after_run = lambda *_: time.sleep(STEP_SECS)
    estimator = tf.estimator.Estimator(model_fn, model_dir, tf.estimator.RunConfig(save_checkpoints_secs=save_secs))
    estimator.train(lambda: tf.data.Dataset.range(10**6).batch(8), [hook], max_steps=steps)


def secs_of(side, steps, megabytes, kill_secs, delay_secs):
    """Infinite for a run that is not done in twice the time of its steps."""
    time.sleep(delay_secs)
    launcher, save_secs = SIDES[side]
    with tempfile.TemporaryDirectory() as home:
        model_dir, started = os.path.join(home, "model"), time.monotonic()
        command = [sys.executable, *launcher, __file__, "--train", model_dir, *map(str, (steps, megabytes, save_secs))]
        next_kill, process = started + kill_secs * 0.5, None
        while time.monotonic() - started < 2 * steps * STEP_SECS + 30:
            if process is None or process.poll():
                process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
            if process.poll() == 0:
                return time.monotonic() - started
            if time.monotonic() > next_kill:
                next_kill += kill_secs
                with open(model_dir + ".pid") as file, contextlib.suppress(ProcessLookupError):
                    os.kill(int(file.read()), signal.SIGKILL)
            time.sleep(0.02)
        process.terminate()
        process.wait()
    return float("inf")


def plot(shares, path):
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6, 3.2), constrained_layout=True)
    for side in SIDES:
        points = sorted((60 / secs, share) for (name, secs), share in shares.items() if name == side)
        axes.plot(*zip(*points), marker="o", label=side)
    axes.set(xlabel="Kills a minute", ylabel="Goodput", xlim=0, ylim=(-0.03, 1))
    axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kill-secs", type=float, nargs="+", default=[60], help="between two kills")
    parser.add_argument("--steps", type=int, default=4400)
    parser.add_argument("--megabytes", type=int, default=12)
    parser.add_argument("--plot", metavar="FILE", help="needs matplotlib")
    options = parser.parse_args()
    runs = [("stock in a shell loop", 1e9)] + [(side, secs) for secs in options.kill_secs for side in SIDES]
    with ThreadPoolExecutor(len(runs)) as pool:  # They start apart, so that their kills are.
        futures = [
            pool.submit(secs_of, side, options.steps, options.megabytes, secs, 7 * number)
            for number, (side, secs) in enumerate(runs)
        ]
    shares = {run: futures[0].result() / future.result() for run, future in zip(runs[1:], futures[1:])}
    for (side, secs), share in shares.items():
        print("A kill every {:g} s, {}: {:.3f}".format(secs, side, share))
    if options.plot:
        plot(shares, options.plot)


if __name__ == "__main__":
    train(sys.argv[2], *map(int, sys.argv[3:])) if sys.argv[1:2] == ["--train"] else main()
