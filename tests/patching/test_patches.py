"""The contract of each name that is patched: what it is, what it takes, and that it is put back."""

import inspect
import subprocess
import sys
import threading

import pytest

import resilient_train as rt
from resilient_train._patching import slim
from resilient_train._patching.datasets import DATASETS
from resilient_train._patching.estimator import ESTIMATOR
from resilient_train._patching.queues import QUEUES
from resilient_train._patching.sessions import SESSIONS
from resilient_train._tf import VERSION, tf
from tests.support import numbers_input
from tests.training.loops import slim_learning

pytestmark = pytest.mark.tf14

#: The arguments that each patch takes by position or looks up by name. A pair means either.
RELIED_ON = {
    **dict.fromkeys(["flat_map", "interleave"], "self map_func"),
    **dict.fromkeys(["batch", "padded_batch", "ragged_batch", "sparse_batch"], "self batch_size"),
    **dict.fromkeys(["bucket_by_sequence_length", "group_by_window"], "self"),
    **dict.fromkeys(["_make_one_shot_iterator", "_make_initializable_iterator"], "self"),
    **dict.fromkeys(["make_one_shot_iterator", "make_initializable_iterator"], "self"),
    **dict.fromkeys(["num_records_produced", "num_work_units_completed", "reset"], "self name"),
    **dict.fromkeys(["_batch", "_shuffle_batch"], "tensors enqueue_many"),
    **dict.fromkeys(["_batch_join", "_shuffle_batch_join"], "tensors_list enqueue_many"),
    **dict.fromkeys(["export_savedmodel", "export_saved_model", "_export_all_saved_models"], "self export_dir_base"),
    **dict.fromkeys(["Session.__init__", "InteractiveSession.__init__"], "self target graph config"),
    **dict.fromkeys(["_CopyToDeviceDataset.__init__", "_PrefetchToDeviceDataset.__init__"], "self input_dataset"),
    **dict.fromkeys(["MultiDeviceIterator.__init__", "make_initializer"], "self dataset"),
    **dict.fromkeys(["serialize_iterator", "deserialize_iterator"], "resource_handle"),
    **dict.fromkeys(["run_ps", "run_evaluator", "prepare_session", "wait_for_session", "predict"], "self"),
    **dict.fromkeys(["run_local", "run_master", "close", "Thread.start", "CheckpointManager.save"], "self"),
    **dict.fromkeys(["Checkpoint.save", "CheckpointV1.save", "write"], "self file_prefix"),
    **dict.fromkeys(["Checkpoint.restore", "CheckpointV1.restore"], "self save_path"),
    **dict.fromkeys(["Glob", "ListDirectory", "glob", "listdir"], ""),
    "get_checkpoint_state": "checkpoint_dir latest_filename",
    "tf_record_iterator": "path options",
    "__setattr__": "self name value",
    "gradient": "self",
    "_write_graph": "self",
    "make_callable": "self fetches",
    "_make_callable_from_options": "self",
    "FileIO.__init__": "self name mode",
    "_export_eval_result": "self eval_result",
    "export": "self estimator export_path eval_result",
    "_save": "self session step",
    "apply": "self transformation_func",
    "read": "self queue name",
    "read_up_to": "self queue num_records name",
    "QueueRunner.__init__": "self queue enqueue_ops",
    "run": "self fetches",
    "_RecoverableSession": "sess_creator",
    "save": "self sess save_path global_step latest_filename write_state",
    "restore": "self sess save_path",
    "Estimator.train": "self input_fn steps max_steps",
    "evaluate": "self input_fn name",
    "train": "train_op logdir train_step_fn train_step_kwargs graph master is_chief global_step number_of_steps saver "
    "save_interval_secs",
}


def replacements():
    patches = [DATASETS, QUEUES, SESSIONS, ESTIMATOR, slim.patch_for(slim_learning())]
    return [patched for patch in patches for patched in patch.replacements()]


def state():
    return [vars(owner).get(name) for owner, name, _ in replacements()]


def label(patched):
    return "{}.{}".format(patched.owner.__name__.rpartition(".")[2], patched.name)


@pytest.mark.parametrize("patched", replacements(), ids=label)
def test_the_name_takes_what_its_replacement_relies_on(patched):
    stock = inspect.signature(getattr(patched.owner, patched.name))
    wanted = (RELIED_ON.get(label(patched)) or RELIED_ON[patched.name]).split()
    assert [name for name in stock.parameters if name in wanted] == wanted
    before = getattr(patched.owner, patched.name)
    with rt.protect():
        assert getattr(patched.owner, patched.name) is not before
        assert inspect.signature(getattr(patched.owner, patched.name)) == stock
    assert getattr(patched.owner, patched.name) == before


def test_blocks_nest_and_an_exception_undoes_them():
    before = state()
    with pytest.raises(KeyError), rt.protect():
        outer = state()
        with rt.protect():
            assert state() == outer
        assert state() == outer != before
        raise KeyError()
    assert state() == before


@pytest.mark.skipif(VERSION < (1, 12), reason="tf.data is not guarded")
def test_another_threads_input_is_left_alone():
    kinds = []

    def build():
        with tf.Graph().as_default():
            kinds.append(type(getattr(tf.data.Dataset.range(3).map(tf.negative), "_dataset", None)))

    def input_fn():
        thread = threading.Thread(target=build)
        thread.start()
        thread.join()
        return numbers_input(1)()

    build()
    with tf.Graph().as_default():
        rt.guard_input_fn(input_fn)()
    assert kinds[0] is kinds[1]


def test_the_import_brings_no_tensorflow_and_a_block_waits_for_it():
    script = """if True:
        import sys, resilient_train as rt
        with rt.protect():
            assert "tensorflow" not in sys.modules
            from tensorflow.python.training.saver import Saver
            inside = Saver.save
        assert inside.__wrapped__ is Saver.save
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
