"""Whole training runs, each in a process of its own."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import time

from benchmarks import corpus
from benchmarks.rounds import frozen_between_turns, interleaved, print_speeds, spread
from resilient_train._checkpoints.state import write_state
from resilient_train._files import LOCAL
from resilient_train._tf import tf

SMALL = (80, 80)


def command_for(way, model_dir, **settings):
    """``way`` is "stock", "ignore_errors", "protected" or "supervised"."""
    supervisor = ["-m", "resilient_train", "run", "--backoff-secs=0"] * (way == "supervised")
    return [
        sys.executable,
        *supervisor,
        "-m",
        "benchmarks.trainer",
        json.dumps(dict(settings, way=way, model_dir=model_dir)),
    ]


def run(home, way, start_from=None, **settings):
    """The time to the first step counts from the launch, or from the fault."""
    model_dir = os.path.join(home, "model")
    shutil.rmtree(model_dir, ignore_errors=True)
    if start_from:
        shutil.copytree(start_from, model_dir, copy_function=os.link)
        write_state(LOCAL, model_dir, ["model.ckpt-1"])
    command = command_for(way, model_dir, **settings)
    start = time.time()
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, universal_newlines=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    result = json.loads(done.stdout)
    if settings.get("fault"):
        with open(os.path.join(model_dir, "fault")) as file:
            start = float(file.read())
    return dict(result, first_step_secs=result["steps"][0][0] - start)


def steps(home, rounds):
    """The processes stay alive and take short turns, so three times the rounds are cheap."""

    def start(loop, way):
        settings = {"loop": loop, "files": corpus.jpeg_records(home, 2000, SMALL), "steps": 10**6, "turn_steps": 15}
        command = command_for(way, os.path.join(home, loop + "-" + way), **settings)
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def turn(process):
        os.write(process.stdin.fileno(), b"\n")
        times = json.loads(process.stdout.readline())["steps"]
        return [(len(times) - 1) / (last - first) for first, last in zip(times[0], times[-1])]

    for loop, ways in (("estimator", ["ignore_errors", "protected", "supervised"]), ("slim", ["protected"])):
        with contextlib.ExitStack() as stack:
            sides = {}
            for way in ["stock"] + ways:
                process = stack.enter_context(start(loop, way))
                pid = json.loads(process.stdout.readline())["pid"]
                sides[way] = frozen_between_turns(stack, pid, functools.partial(turn, process))
            print_speeds("A small CNN, " + loop, "steps", interleaved(sides, 3 * rounds))


def large_model(home):
    """The settings for a checkpoint of 25 tensors of 10 MB."""
    settings, directory = {"ballast_tensors": 25, "widths": [4]}, os.path.join(home, "checkpoint")
    if not os.path.exists(directory):
        run(home, "stock", files=corpus.jpeg_records(home, 2000, SMALL), steps=1, **settings)
        os.rename(os.path.join(home, "model"), directory)
    return dict(settings, start_from=directory)


def restore_secs(prefix):
    with tf.Graph().as_default(), tf.Session() as session:
        saver = tf.train.import_meta_graph(prefix + ".meta")
        start = time.perf_counter()
        saver.restore(session, prefix)
        return time.perf_counter() - start


def starting(home, rounds):
    """The 10 GB are links to one file."""
    path = corpus.jpeg_records(home, 800)
    files = corpus.links_to(path, 10**10 // os.path.getsize(path) + 1)
    settings = dict(large_model(home), files=files, steps=5)

    def first_step_secs(way, fault=None):
        return lambda: run(home, way, fault=fault, **settings)["first_step_secs"]

    sides = {
        "restore": lambda: restore_secs(os.path.join(settings["start_from"], "model.ckpt-1")),
        "stock": first_step_secs("stock"),
        "protected": first_step_secs("protected"),
        "a failed session": first_step_secs("protected", "session"),
        "a kill": first_step_secs("supervised", "kill"),
    }
    results = interleaved(sides, max(1, rounds // 4))
    print("Launch to first step: stock {} s".format(spread(each["stock"] for each in results)))
    print("  a stock restore takes {} s".format(spread(each["restore"] for each in results)))
    print("  protection adds {} s".format(spread(each["protected"] - each["stock"] for each in results)))
    for fault in ("a failed session", "a kill"):
        print(
            "  from {} to the next step: {} of stock's".format(
                fault, spread(each[fault] / each["stock"] for each in results)
            )
        )


def memory(home, rounds):
    def compare(title, records, count, **settings):
        def peak_mb(way, fault_every):
            files = records(home, count, fault_every=fault_every)
            return lambda: run(home, way, files=files, steps=count // 17, **settings)["peak_mb"]

        results = interleaved({"stock": peak_mb("stock", 0), "ours": peak_mb("protected", 50)}, max(1, rounds // 7))
        stock = spread((each["stock"] for each in results), "{:.0f}")
        added = spread((each["ours"] - each["stock"] for each in results), "{:.0f}")
        print("Peak memory, {:,} {}: stock {} MB".format(count, title, stock))
        print("  protection, with 4% faults, adds {} MB".format(added), flush=True)

    for count in (1000, 10000):
        compare("small records", functools.partial(corpus.jpeg_records, size=SMALL), count, **large_model(home))
    for count in (200, 2000):
        compare("records of 1 MB after a tiny one", corpus.tiny_then_large, count, widths=[4])


WORKS = [steps, starting, memory]
