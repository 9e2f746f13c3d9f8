"""Under loss scaling an overflow is no fault, but a row that always overflows is, and so is skipping for ever."""

import contextlib

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from resilient_train._tf.core import internal
from tests.support import FAST

pytestmark = pytest.mark.skipif(VERSION < (1, 15), reason="It has no optimizer that scales the loss.")
ROWS = np.float32(np.arange(1, 33) / 32)


@pytest.fixture(autouse=True, params=[False, True], ids=["switches", "functions"])
def control_flow(request, monkeypatch):
    monkeypatch.setattr(internal("ops.control_flow_util"), "ENABLE_CONTROL_FLOW_V2", request.param)


def train(protection, rows, steps, first_scale=2.0**15, extra=lambda weight, step: 0):
    """Returns the weight and the scale."""
    with protection, tf.Graph().as_default(), tf.Session() as session, tf.variable_scope("", use_resource=True):
        batch = tf.data.Dataset.from_tensor_slices(rows).batch(8).repeat().make_one_shot_iterator().get_next()
        weight, step = tf.get_variable("weight", initializer=0.5), tf.train.get_or_create_global_step()
        loss = tf.reduce_mean((tf.tanh(batch * weight) - 9) ** 2) + extra(weight, step)
        scale = tf.train.experimental.DynamicLossScale(first_scale, increment_period=1000)
        scaler = tf.train.experimental.MixedPrecisionLossScaleOptimizer(tf.train.GradientDescentOptimizer(1e-3), scale)
        train_op = scaler.minimize(loss, step)
        session.run(tf.global_variables_initializer())
        for _ in range(steps):
            session.run(train_op)
        return session.run([weight, scale()])


def test_a_scale_comes_down_as_in_stock(tmp_path):
    stock = train(contextlib.ExitStack(), ROWS, 20, 2.0**127)
    assert stock[1] < 2.0**127 and train(rt.protect(FAST, model_dir=tmp_path), ROWS, 20, 2.0**127) == stock
    assert not rt.load_report(tmp_path).bad_examples


def test_a_row_that_overflows_at_any_scale_is_left_out(tmp_path):
    _, scale = train(rt.protect(FAST, model_dir=tmp_path), np.where(np.arange(32) == 20, np.inf, ROWS).astype("f"), 40)
    assert ([event.details["index"] for event in rt.load_report(tmp_path).bad_examples], scale) == ([20], 2.0**15)


def test_a_scaler_that_skips_every_update_stops_the_run(tmp_path):
    def steep(weight, step):
        return tf.sqrt(weight * weight * tf.cast(step < 5, tf.float32))

    with pytest.raises(rt.NonFiniteError, match="skipped 200 updates in a row"):
        train(rt.protect(FAST, model_dir=tmp_path), ROWS, 300, extra=steep)
