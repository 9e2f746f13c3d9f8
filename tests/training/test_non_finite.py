"""NaN and infinity never reach the weights, nor a checkpoint."""

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests.marks import thorough, thorough_among
from tests.support import FAST, all_but, estimator, numbers_input, seen, stored
from tests.training.loops import LOOPS, Job, times

pytestmark = pytest.mark.tf14
NAN, INF = float("nan"), float("inf")


@pytest.fixture(params=thorough_among(LOOPS, "monitored"))
def loop(request):
    return LOOPS[request.param]


def all_checkpoints_are_finite(model_dir):
    readers = [tf.train.NewCheckpointReader(str(path)[: -len(".index")]) for path in model_dir.glob("*.index")]
    return readers and all(np.isfinite(reader.get_tensor("weights")).all() for reader in readers)


@pytest.mark.parametrize(
    "spoil",
    [
        thorough(lambda: times(INF, 3, 1)),
        thorough(lambda: times(NAN, 3, 1, gradient_only=True)),
        lambda: times(NAN, 5, 1, True),
    ],
    ids=["infinite loss", "gradient before a save", "gradient of the last step"],
)
def test_a_single_fault_costs_nothing(tmp_path, loop, spoil):
    loop(Job(tmp_path / "clean", steps=6))
    job = Job(tmp_path / "m", steps=6, save_every=2, spoil=spoil())
    loop(job)
    assert (len(job.spoil.fired), seen(tmp_path / "m")) == (1, all_but(6))
    assert not rt.load_report(tmp_path / "m").of_kind("rollback")
    assert stored(tmp_path / "m", "weights").tolist() == stored(tmp_path / "clean", "weights").tolist()
    assert all_checkpoints_are_finite(tmp_path / "m")


def test_with_no_checkpoint_yet_it_says_that_it_starts_again(tmp_path, loop):
    def until_rolled_back(features, loss):
        """No example is at fault, since each fails alike."""
        chosen = tf.py_func(lambda: np.float32(NAN if not rollbacks else 1), [], tf.float32)
        return loss * tf.reshape(chosen, [])

    rollbacks = []
    policy = FAST.replace(on_event=lambda event: rollbacks.append(event) if event.kind == "rollback" else None)
    loop(Job(tmp_path, steps=4, spoil=until_rolled_back), policy)
    (rollback,) = rt.load_report(tmp_path).of_kind("rollback")
    assert "initialised again" in rollback.message
    assert seen(tmp_path) == all_but(4)


@pytest.mark.parametrize("gradient_only", [thorough(False), True])
def test_an_example_that_does_it_again_is_left_out(tmp_path, loop, gradient_only):
    def input_fn():
        batches = tf.data.Dataset.range(99).batch(2)
        named = batches.map(lambda n: {"id": n, "mean": 0.5, "name": tf.string_join(["img", tf.as_string(n)])})
        return named.make_one_shot_iterator().get_next()

    loop(Job(tmp_path, input_fn, steps=8, save_every=3, spoil=times(NAN, 8, gradient_only=gradient_only)))
    assert seen(tmp_path) == all_but(16, 8)
    (bad,) = rt.load_report(tmp_path).bad_examples
    assert "img8" in bad.message


def test_a_model_that_keeps_diverging_stops_with_advice(tmp_path, loop):
    def explode(features, loss):
        return loss * tf.where(tf.train.get_or_create_global_step() < 3, 1.0, NAN)

    with pytest.raises(rt.RetriesExhaustedError, match="learning rate"):
        loop(Job(tmp_path, steps=50, save_every=2, spoil=explode))
    assert all_checkpoints_are_finite(tmp_path)
    assert stored(tmp_path, "global_step") < 4


def test_a_poisoned_last_step_of_a_finite_input_is_no_success(tmp_path, loop):
    loop(Job(tmp_path, numbers_input(5), save_every=2, spoil=times(NAN, 4, gradient_only=True)))
    assert seen(tmp_path) == all_but(4)
    assert all_checkpoints_are_finite(tmp_path)


@pytest.mark.parametrize("gradient_only", [False, True])
def test_the_hook_alone_keeps_the_poison_out(tmp_path, gradient_only):
    def train(name, hooks):
        estimator(tmp_path / name, times(NAN, 3, None, gradient_only), 1).train(numbers_input(), hooks, steps=5)

    with pytest.raises(tf.train.NanLossDuringTrainingError):
        train("stock", [])
    assert not all_checkpoints_are_finite(tmp_path / "stock")
    with pytest.raises((rt.NonFiniteError, tf.train.NanLossDuringTrainingError)):
        train("hooked", [rt.hooks.NonFiniteHook()])
    assert all_checkpoints_are_finite(tmp_path / "hooked")
