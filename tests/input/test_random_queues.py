"""Random queue pipelines. ``RT_QUEUE_SEEDS=FIRST:END`` chooses further seeds."""

import os

import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests.input.random_queues import COUNT, SOURCES, RandomQueues
from tests.marks import thorough_except
from tests.support import FAST, seen, stored, unavailable
from tests.training.loops import LOOPS, Job, stock_monitored
from tests.training.test_search import rejects

SEEDS = range(*map(int, os.environ.get("RT_QUEUE_SEEDS", "0:{}".format(2 * len(SOURCES))).split(":")))


def generated(seed, tmp_path, **options):
    return RandomQueues(seed, tmp_path, SOURCES[seed % len(SOURCES)], **options)


@pytest.mark.tf14
@pytest.mark.parametrize("seed", thorough_except(SEEDS, *SEEDS[:9:3], *SEEDS[7:8]))
def test_each_good_example_is_trained_on_once_an_epoch(tmp_path, seed):
    queues, home = generated(seed, tmp_path), tmp_path / "m"
    if queues.source == "dataset" and VERSION < (1, 12):
        pytest.skip("Its dataset has no guards, so it cannot resume.")
    steps = COUNT * queues.epochs // queues.size
    spoil = rejects(*queues.rejected) if queues.rejected else None
    job = Job(home, queues.input_fn, None, 1 + steps // 5, spoil, {queues.rng.randrange(2, steps): unavailable()})
    LOOPS["slim" if seed % 4 == 3 else "monitored"](job, FAST.replace(max_bad_fraction=0.2))
    report = rt.load_report(home)
    assert not job.left
    assert seen(home) == queues.expected(), queues
    # Where all that a resume has left of a batch is bad, that is lost as a whole.
    stages = sorted(event.details["stage"] for event in report.bad_examples if event.details["unit"] == "example")
    assert stages == ["function"] * len(queues.bad) + ["model"] * len(queues.rejected), queues
    assert [event.message for event in report.of_kind("warning")] == [], queues


@pytest.mark.thorough
@pytest.mark.parametrize("seed", SEEDS)
def test_a_healthy_run_is_as_in_stock(tmp_path, seed):
    queues = generated(seed, tmp_path, has_faults=False)
    stock_monitored(Job(tmp_path / "stock", queues.input_fn))
    LOOPS["monitored"](Job(tmp_path / "m", queues.input_fn))
    assert seen(tmp_path / "m") == seen(tmp_path / "stock") == queues.expected()
    assert not rt.load_report(tmp_path / "m").fault_count
    if queues.is_ordered:
        # Grappler turns a division into a product in one graph, and not in the other, whose record is fed.
        assert stored(tmp_path / "m", "weights") == pytest.approx(stored(tmp_path / "stock", "weights"), rel=1e-6)


def test_the_tensors_of_a_queue_can_still_be_fetched_and_fed(tmp_path):
    with rt.protect(FAST), tf.Graph().as_default():
        number = tf.train.range_input_producer(9, shuffle=False).dequeue()
        batch = tf.train.batch([number * 1], 2)
        doubled = batch * 2
        tf.train.get_or_create_global_step()
        with tf.train.MonitoredTrainingSession(checkpoint_dir=str(tmp_path)) as session:
            assert any("resilient_train" in op.name for op in batch.op.control_inputs)
            assert [each.tolist() for each in session.run([batch, doubled])] == [[0, 1], [0, 2]]
            assert session.run(doubled, {batch: [7, 8]}).tolist() == [14, 16]
            assert session.run(batch.name).tolist() == [2, 3]
