"""What a step costs as a transaction: with examples that the loss rejects, with a large embedding, and in rounds."""

import contextlib
import functools
import logging
import resource
import statistics
import tempfile
import time

import numpy as np

from benchmarks.rounds import in_a_new_process, interleaved, spread

BATCH, FEATURES = 32, 784


def _protection(is_protected):
    import resilient_train as rt

    logging.disable(logging.ERROR)
    return rt.protect() if is_protected else contextlib.ExitStack()


def _estimator(home, loss_of, optimizer="AdamOptimizer"):
    from resilient_train._tf import tf

    def model_fn(features, labels, mode):
        loss = loss_of(features, labels)
        update = getattr(tf.train, optimizer)(0.001).minimize(loss, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=update)

    return tf.estimator.Estimator(model_fn, tempfile.mkdtemp(dir=home), tf.estimator.RunConfig(tf_random_seed=1))


def _dense_loss(features, labels, width=512):
    from resilient_train._tf import tf

    hidden = tf.gather(tf.random_normal([64, FEATURES]), features % 64)
    for number, size in enumerate([width, width, 10]):
        hidden = tf.matmul(tf.nn.relu(hidden), tf.get_variable(str(number), [hidden.shape[-1], size]))
    return tf.losses.sparse_softmax_cross_entropy(labels, hidden)


def _epoch_secs(home, count, width, has_faults):
    """Of the first epoch and of the second."""
    from resilient_train._tf import tf

    labels = np.where(has_faults & (np.arange(count) % 100 == 50), -1, np.arange(count) % 10)
    ends, hook = [], tf.train.SessionRunHook()
    hook.after_run = lambda *_: ends.append(time.perf_counter())

    def input_fn():
        return tf.data.Dataset.from_tensor_slices((np.arange(count), labels)).repeat(2).batch(BATCH)

    with _protection(has_faults):
        _estimator(home, functools.partial(_dense_loss, width=width)).train(input_fn, [hook])
    return np.diff([ends[0], ends[len(ends) // 2], ends[-1]])


def rejecting(home, rounds):
    for count, width in ((20000, 1536), (20000, 512), (200000, 512)):
        clean, faulty = (in_a_new_process(_epoch_secs, home, count, width, side) for side in (False, True))
        line = "1% of {:,} labels rejected, steps of {:.0f} ms: {:.1f} times stock's clean time; later {:.1f}"
        print(line.format(count, 1000 * clean[1] * BATCH / count, *faulty / clean), flush=True)


def _embedding_run(home, is_protected):
    """Steps a second, the peak memory in MB, and a digest of the weights."""
    from resilient_train._tf import tf

    def loss_of(features, labels):
        ids = (features[:, None] * 7919 + tf.range(2048, dtype=tf.int64) * 104729) % 500000
        rows = tf.nn.embedding_lookup(tf.get_variable("embedding", [500000, 64]), ids)
        hidden = tf.tanh(tf.tensordot(rows, tf.get_variable("dense", [64, 64]), 1))
        return tf.losses.sparse_softmax_cross_entropy(labels, tf.reduce_mean(hidden, 1))

    ends, hook = [], tf.train.SessionRunHook()
    hook.after_run = lambda *_: ends.append(time.perf_counter())
    with _protection(is_protected):
        estimator = _estimator(home, loss_of, "AdagradOptimizer")
        estimator.train(lambda: tf.data.Dataset.range(10**6).map(lambda i: (i, i % 10)).batch(BATCH), [hook], 100)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return 1 / statistics.median(np.diff(ends)), peak, estimator.get_variable_value("dense").tobytes()


def embedding(home, rounds):
    sides = {side: lambda side=side: in_a_new_process(_embedding_run, home, side) for side in (False, True)}
    results = interleaved(sides, max(1, rounds // 4))
    speed, memory = (spread(each[True][at] / each[False][at] for each in results) for at in (0, 1))
    are_same = all(each[True][2] == each[False][2] for each in results)
    print(
        "An embedding of 128 MB: {} of stock's speed, {} of its memory; same weights: {}".format(
            speed, memory, are_same
        )
    )


def _round_secs(home, is_protected):
    from resilient_train._tf import tf

    def input_fn():
        return tf.data.Dataset.range(64).map(lambda number: (number, number % 10)).batch(BATCH)

    times = []
    with _protection(is_protected):
        estimator = _estimator(home, _dense_loss)
        for _ in range(6):
            estimator.train(input_fn).evaluate(input_fn)
            times.append(time.process_time())
    return statistics.median(np.diff(times))


def rounds_of_calls(home, rounds):
    stock, ours = (in_a_new_process(_round_secs, home, side) for side in (False, True))
    print("One more train and evaluate: {:.2f} CPU s, and on stock {:.2f}".format(ours, stock))


WORKS = [rejecting, embedding, rounds_of_calls]
