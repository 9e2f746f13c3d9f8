"""``MirroredStrategy`` on two logical CPUs. It runs as a script, since devices are set once in a process."""

import pathlib
import subprocess
import sys

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests import damage
from tests.support import FAST, FailAt, all_but, load, names, stored, unavailable, write_records
from tests.training.loops import times


def train(model_dir, path, hooks=(), spoil=lambda features, loss: loss, steps=None):
    def model_fn(features, mode):
        weights = tf.get_variable("weights", [64], initializer=tf.zeros_initializer())
        loss = spoil(features, -tf.reduce_sum(tf.gather(weights, features["id"])))  # Each weight counts its example.
        train_op = tf.train.GradientDescentOptimizer(1).minimize(loss, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    config = tf.estimator.RunConfig(
        str(model_dir),
        save_checkpoints_steps=3,
        session_config=tf.ConfigProto(device_count={"CPU": 2}, allow_soft_placement=True),
        train_distribute=tf.distribute.MirroredStrategy(["/cpu:0", "/cpu:1"]),
    )

    def input_fn():
        return tf.data.TFRecordDataset(path).map(load).batch(2)

    return rt.train(tf.estimator.Estimator(model_fn, config=config), input_fn, hooks, max_steps=steps, policy=FAST)


def main(home):
    config = tf.config.experimental
    config.set_virtual_device_configuration(
        config.list_physical_devices("CPU")[0], [config.VirtualDeviceConfiguration()] * 2
    )
    path = write_records(home / "a.rec", range(42), bad=[3], flip=[20])
    hook, spoil = FailAt({4: unavailable(), 9: ZeroDivisionError()}), times(float("nan"), 17, limit=1)
    with pytest.raises(ZeroDivisionError):
        train(home, path, [hook], spoil)
    assert (hook.left, spoil.fired) == ({}, [17])
    damage.flip_in_file(tf.train.latest_checkpoint(str(home)) + ".data-00000-of-00001", 9)
    train(home, path)


@pytest.mark.skipif(VERSION < (1, 15), reason="no logical devices")
@pytest.mark.thorough
def test_each_good_example_counts_once_through_all_faults(tmp_path):
    subprocess.run([sys.executable, "-m", __name__, str(tmp_path)], check=True)
    weights, report = stored(tmp_path, "weights"), rt.load_report(tmp_path)
    assert np.flatnonzero(weights).tolist() == all_but(42, 3, 20)
    assert len(set(weights[weights > 0])) == 1
    assert names(report.bad_examples + report.damaged_ranges) == ["a.rec", "img3.jpg"]
    at_nan = "second_look" if VERSION < (2, 0) else "rollback"  # No step is run again after a collective.
    assert [len(report.of_kind(kind)) for kind in ("retry", at_nan, "checkpoint_set_aside")] == [1, 1, 1]


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
