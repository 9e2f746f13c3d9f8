"""Runs one step behind its barrier, on the GPU, and fetches nothing."""

import contextlib

from resilient_train._tf import tf
from resilient_train._tf.holding import Holding
from resilient_train._tf.step_graph import StepGraph
from resilient_train._tf.transaction import Transaction

with tf.Graph().as_default() as graph, tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as session:
    rows, weights = tf.placeholder(tf.float32, [1, 64]), [tf.Variable(tf.ones([64, 64])) for _ in range(3)]
    loss = tf.reduce_mean(tf.square(rows * weights[0] * weights[1] * weights[2]))
    step = StepGraph(graph, [tf.train.MomentumOptimizer(0.1, 0.9).minimize(loss)], {rows: 64}, {})
    holding = Holding.of(step, {each.op.name for each in weights})
    assert len(holding.checked) == 3
    transaction = Transaction(step, holding, [], [loss], is_lenient=False)
    session.run(tf.global_variables_initializer())
    with contextlib.suppress(tf.errors.InvalidArgumentError):  # No kernel runs, so the check may give anything.
        session.run(transaction.commit, {rows: [[1.0] * 64]})
