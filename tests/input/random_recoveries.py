"""The random pipelines under a training loop that is cut short and resumed, and whose loss may reject an example.

    python -m tests.input.random_recoveries FIRST_SEED COUNT

The steps that count must have had each row of a run without these faults, and no other.
"""

import collections
import contextlib
import os
import random
import sys

import numpy as np

import resilient_train as rt
from resilient_train._tf import tf
from tests.input.random_pipelines import NOT_IN_STOCK, POLICY, REFUSED, RIGHT, WRONG, Plan, main


class Cut(Exception):
    pass


def _train(plan, rows, is_sound, rejected=-1, cut_at=None):
    """Adds to ``rows`` the ids and the values of each step."""
    directory = None if is_sound else os.path.join(plan.directory, "model")
    protection = contextlib.ExitStack() if is_sound else rt.protect(POLICY)
    with protection, tf.Graph().as_default():
        iterator = plan.dataset(is_sound, tf.constant(5, tf.int64)).make_initializable_iterator()
        element = iterator.get_next()
        ids = tf.reshape(element["id"], [-1])
        loss = tf.reduce_mean(tf.Variable(1.0) / tf.cast(ids - rejected, tf.float32))
        train_op = tf.train.GradientDescentOptimizer(1e-9).minimize(loss, tf.train.get_or_create_global_step())
        scaffold = tf.train.Scaffold(local_init_op=tf.group(tf.tables_initializer(), iterator.initializer))
        options = {"save_checkpoint_secs": None, "save_summaries_steps": None, "save_summaries_secs": None}
        hooks = (
            [tf.train.CheckpointSaverHook(directory, save_steps=cut_at or 999, scaffold=scaffold)] if directory else []
        )
        with tf.train.MonitoredTrainingSession("", True, directory, scaffold, hooks, **options) as session:
            while not session.should_stop():
                numbers, values, _ = session.run([ids, element["value"], train_op])
                rows.append([(int(n), int(np.max(v, initial=-1))) for n, v in zip(numbers, np.atleast_1d(values))])
                if len(rows) == cut_at:
                    raise Cut()


def end_of(seed, directory):
    plan, rng = Plan(seed, str(directory), labels=None), random.Random(seed)
    drops_remainder, stock, ours = plan.ending == "whole_batches", [], []
    try:
        _train(Plan(seed, str(directory), ending="batch") if drops_remainder else plan, stock, is_sound=True)
    except (tf.errors.OpError, ValueError, NotImplementedError):
        return NOT_IN_STOCK, ""
    if len(stock) < 4:
        return NOT_IN_STOCK, ""
    rejected, cut_at = rng.choice([-1, rng.choice(rng.choice(stock))[0]]), rng.randint(1, len(stock) // 2)
    what = "seed {}, rejects {}, cut at {}: {}".format(seed, rejected, cut_at, plan)
    try:
        with contextlib.suppress(Cut):
            _train(plan, ours, False, rejected, cut_at)
        _train(plan, ours, False, rejected)
    except Exception as error:
        is_resume = isinstance(error, rt.DataError) and "restart_input" in str(error)
        has_no_mates = any(len(step) > 1 and {row[0] for row in step} == {rejected} for step in stock)
        if is_resume or (has_no_mates and "no example is at fault" in str(error)):
            return REFUSED, ""
        if isinstance(error, rt.PairingError) and plan.may_be_refused:
            return REFUSED, ""
        return WRONG, "{}\n  {}: {}".format(what, type(error).__name__, error)
    wanted = collections.Counter(row for step in stock for row in step if row[0] != rejected)
    found = collections.Counter(sum(ours, []))
    remainder = sum(wanted.values()) % plan.size * drops_remainder
    if not found - wanted and sum((wanted - found).values()) == remainder:
        return RIGHT, ""
    return WRONG, "{}\n  missing {}\n  too many {}".format(what, dict(wanted - found), dict(found - wanted))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:]), end_of))
