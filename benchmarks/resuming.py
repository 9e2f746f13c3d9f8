"""What a recovery costs: a resume late in the third epoch of a million records, and a position."""

import logging
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time

from benchmarks import corpus

RECORDS, SHARDS, BATCH = 1000000, 10, 2000
LAST_STEP = int(2.9 * RECORDS / BATCH)


def _train(files, model_dir, is_protected, last_step):
    """Returns the time at which the first step ended. It leaves as a failed run does."""
    from resilient_train._tf import tf

    logging.disable(logging.ERROR)
    ends = []

    class Leave(tf.train.SessionRunHook):
        def after_run(self, run_context, run_values):
            ends.append(time.time())
            if len(ends) > last_step:
                raise InterruptedError

    def input_fn():
        records = tf.data.Dataset.from_tensor_slices(files).shuffle(SHARDS).interleave(tf.data.TFRecordDataset, 4)
        return records.shuffle(10000).repeat().batch(BATCH).map(tf.strings.length)

    def model_fn(features, mode):
        loss = tf.cast(tf.reduce_sum(features), tf.float32)
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=tf.train.get_global_step().assign_add(1))

    estimator = tf.estimator.Estimator(model_fn, model_dir, tf.estimator.RunConfig(save_checkpoints_steps=LAST_STEP))
    try:
        if is_protected:
            import resilient_train as rt

            rt.train(estimator, input_fn, [Leave()])
        else:
            estimator.train(input_fn, [Leave()])
    except InterruptedError:
        return ends[0]


def _secs_to_first_step(*args):
    started = time.time()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_train, args) - started


def resuming(home, rounds):
    files, trained = (
        corpus.links_to(corpus.plain_records(home, RECORDS // SHARDS, 200), SHARDS),
        tempfile.mkdtemp(dir=home),
    )
    _secs_to_first_step(files, trained, True, LAST_STEP + 1)
    pairs = []
    for _ in range(rounds):
        copy = shutil.copytree(trained, os.path.join(tempfile.mkdtemp(dir=home), "model"))
        pairs.append(
            [_secs_to_first_step(files, *side, 0) for side in ((tempfile.mkdtemp(dir=home), False), (copy, True))]
        )
    size = os.path.getsize(os.path.join(trained, "resilient", "positions", "{}.json".format(LAST_STEP)))
    stock, ratio = statistics.median(cold for cold, _ in pairs), statistics.median(warm / cold for cold, warm in pairs)
    print("\nResuming: {:.2f} stock cold starts of {:.1f} s. The position has {:,} bytes.".format(ratio, stock, size))


def storing(home, rounds):
    """The worst case for a position: half of a million examples, at random."""
    import numpy as np

    from resilient_train._input.trained import SourceProgress
    from resilient_train._ledger import Ledger
    from resilient_train._policy import Policy
    from resilient_train._training.position_files import CallPositions, Keys

    files, secs, shards = CallPositions(Ledger(Policy(), home)), [], [SourceProgress() for _ in range(SHARDS)]
    for progress in shards:
        progress.add(0, np.random.permutation(RECORDS // SHARDS)[::2])
    files.find(Keys("", ""), 0, None)
    for step in range(rounds):
        started = time.perf_counter()
        files.store(Keys("", ""), step, "", {"batches": step, "pipelines": [each.as_json() for each in shards]})
        secs.append(time.perf_counter() - started)
    size = os.path.getsize(os.path.join(home, "resilient", "positions", "{}.json".format(rounds - 1)))
    print("\nStoring a position of {:,} bytes: {:.0f} ms.".format(size, 1000 * statistics.median(secs)))


WORKS = [resuming, storing]
