"""TensorFlow's own parameter-server training outlives the death of each of its tasks."""

import os
import time

import pytest

from resilient_train._tf import VERSION, tf
from tests import damage
from tests.support import all_but, names, seen, stored, write_records

pytestmark = pytest.mark.skipif(
    VERSION[:2] != (1, 15) and not os.environ.get("CLUSTER_ON_EVERY_RUNTIME"),
    reason="It takes a minute, so it runs on TensorFlow 1.15 unless CLUSTER_ON_EVERY_RUNTIME is set.",
)

MAX_STEPS = 400
PATIENT = ["--max-attempts=60", "--backoff-secs=0.5", "--max-backoff-secs=1"]


def kill(cluster, kind, meanwhile=lambda: None):
    """Returns the time at which the task is let up again."""
    before = len(killings(cluster))
    cluster.bench.touch("down-" + kind)
    cluster.until(lambda: len(killings(cluster)) > before)
    meanwhile()
    (cluster.bench.path / ("down-" + kind)).unlink()
    return time.time()


def killings(cluster):
    return [event for event in cluster.events("relaunch") if event.details["diagnosis"] == "killed"]


def train_on(cluster, since, *kinds):
    """Waits until these tasks have made a session, and the chief has saved several steps after that."""
    for kind in kinds:
        cluster.until(lambda kind=kind: any(event.time > since for event in cluster.events("resumed", kind)))
    latest = max(cluster.events("resumed"), key=lambda event: event.time)
    cluster.until(
        lambda: any(
            event.time > latest.time and event.details["step"] > latest.details["step"] + 4
            for event in cluster.events("checkpoint_saved")
        )
    )


def test_each_task_is_killed_in_turn_and_the_job_reaches_its_last_step(cluster):
    path, model = cluster.bench.path, cluster.bench.path / "model"
    write_records(path / "chief.record", range(30), bad=[3], flip=[11])
    write_records(path / "worker.record", range(30, 60), bad=[35], flip=[47])
    write_records(path / "evaluator.record", range(60, 70))
    damaged = []

    def damage_newest_checkpoint():
        damaged.append(tf.train.latest_checkpoint(str(model)))
        (data,) = tf.gfile.Glob(damaged[0] + ".data-*1-of-*") or tf.gfile.Glob(damaged[0] + ".data-*")
        damage.flip_in_file(data, 0)

    for kind in ("ps", "evaluator"):  # They idle for far longer than this.
        cluster.start(kind, [*PATIENT, "--hang-timeout-secs=0.2"], MAX_STEPS)
    for kind in ("chief", "worker"):
        cluster.start(kind, [*PATIENT, "--hang-timeout-secs=15"], MAX_STEPS)
    train_on(cluster, 0, "chief", "worker")
    train_on(cluster, kill(cluster, "worker"), "worker")
    train_on(cluster, kill(cluster, "ps"), "chief", "worker")
    train_on(cluster, kill(cluster, "chief", damage_newest_checkpoint), "chief")
    cluster.bench.touch("hurry")

    for kind in ("chief", "worker", "evaluator"):
        assert cluster.exit_code(kind) == 0, cluster.log(kind)[-4000:]
    cluster.tasks["ps"].terminate()  # A parameter server never ends by itself.
    assert cluster.exit_code("ps") == 143
    assert MAX_STEPS <= stored(model, "global_step") < MAX_STEPS + 10  # Steps run side by side.
    assert sorted(set(seen(model))) == all_but(60, 3, 11, 35, 47)

    assert len({event.writer for event in killings(cluster)}) == 3
    for kind, image in (("chief", "img3.jpg"), ("worker", "img35.jpg")):
        assert set(names(cluster.events("bad_example", kind))) == {image}
        assert set(names(cluster.events("damaged_range", kind))) == {kind + ".record"}
    assert names(cluster.events("checkpoint_set_aside")) == [os.path.basename(damaged[0])]
    for kind in ("checkpoint_saved", "checkpoint_set_aside", "state_repaired"):
        assert cluster.events(kind) == cluster.events(kind, "chief")
    assert max(event.details["step"] for event in cluster.events("evaluated")) >= MAX_STEPS
    for kind in ("ps", "evaluator"):
        assert "step has" not in cluster.log(kind)
