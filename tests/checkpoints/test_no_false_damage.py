"""Valid files that look like damaged checkpoints."""

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._checkpoints import verify
from resilient_train._tf import tf
from tests import damage


def save(prefix, value, as_object=False, **options):
    with tf.Graph().as_default(), tf.Session() as session:
        variable = tf.Variable(np.float32(value), trainable=False)
        session.run(variable.initializer)
        if as_object:
            return tf.train.Checkpoint(mask=variable).save(str(prefix))
        return tf.train.Saver(**options).save(session, str(prefix), write_meta_graph=False)


def latest(directory):
    with tf.Graph().as_default(), rt.protect():
        return tf.train.latest_checkpoint(str(directory))


@pytest.mark.parametrize("name", ["vgg_16.ckpt", "weights", "net.ckpt-5"])
def test_a_checkpoint_of_one_file_may_have_any_name(tmp_path, name):
    prefix = save(tmp_path / name, [1, 2], write_version=tf.train.SaverDef.V1)
    assert verify(prefix).good and latest(tmp_path) == prefix
    damage.flip_in_file(tmp_path / name, 20)
    assert "unreadable" in verify(prefix).problem


@pytest.mark.parametrize("as_object", [False, True])
def test_without_a_graph_infinity_is_a_mask_and_nan_is_damage(tmp_path, as_object):
    prefix = save(tmp_path / "mask", [0, -np.inf, np.inf], as_object)
    assert latest(tmp_path) == prefix
    assert verify(save(tmp_path / "spoilt", [0, np.nan], as_object)).non_finite


def test_files_of_a_data_set_are_no_checkpoints(tmp_path):
    for name in ("train.index", "train-00000-of-00001", "part-1.index", "part-1.meta"):
        (tmp_path / name).write_text("0 17")
    (tmp_path / "words.index").mkdir()
    assert latest(tmp_path) is None
