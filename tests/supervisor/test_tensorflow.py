"""Unmodified TensorFlow scripts live through kills, hangs and SIGTERM, and take each of their steps once."""

import json
import os
import signal

import pytest

from resilient_train._tf import VERSION, tf
from tests.supervisor.support import script
from tests.support import seen

EVERY_STEP_ONCE = "{}\n".format(list(range(15)))
where_launches_are_cheap = pytest.mark.skipif(VERSION >= (1, 13), reason="Later releases take twice as long to import.")


def run(bench, way, *mishaps, options=()):
    result = bench.finish(bench.start(*options, script=[script("mishaps"), way, *mishaps]))
    assert result[:2] == (0, EVERY_STEP_ONCE), result.err
    return result


@pytest.mark.tf14
@pytest.mark.thorough
def test_steps_are_exact_in_a_loop_of_train_calls_across_a_kill_and_a_hang(bench):
    run(bench, "estimator", "slow_save", "kill:9", "hang:13", options=["--hang-timeout-secs=3"])
    assert (bench.path / "slow_save").exists()  # It took longer than the timeout, and the kill is the first relaunch.
    kill, *hangs = bench.report().of_kind("relaunch")
    assert kill.details["diagnosis"] == "killed" and kill.details["step"] in (8, 9)  # Its read races with the update.
    assert {hang.details["diagnosis"] for hang in hangs} == {"hang"}  # A loaded machine may add one.
    assert any("hang_here" in stacks for stacks in bench.details("stall", "stacks"))
    assert (bench.report().outcome, bench.report().steps_run) == ("finished", 15)


@where_launches_are_cheap
def test_num_steps_of_a_monitored_session_is_exact_across_a_kill(bench):
    run(bench, "monitored", "kill:9")
    assert bench.details("relaunch", "diagnosis") == ["killed"]


@where_launches_are_cheap
def test_a_hand_written_loop_goes_on_from_its_own_checkpoint(bench):
    run(bench, "loop", "kill:9", options=["--model-dir=ledger"])
    assert bench.details("relaunch", "diagnosis", "ledger") == ["killed"]
    assert bench.report("ledger").outcome == "finished"


@pytest.mark.parametrize("way", ["slim", "estimator"])
@pytest.mark.thorough
def test_sigterm_finishes_the_step_saves_it_and_exits_with_143(bench, way):
    process = bench.start(script=[script("mishaps"), way, "pause:8"])
    assert process.stdout.readline() == b"paused\n"
    os.killpg(process.pid, signal.SIGTERM)  # Unlike one that is passed on, it has arrived when this returns.
    result = bench.finish(process, b"go on\n")
    assert result[:2] == (143, ""), result.err
    assert seen(bench.path / "model") == list(range(8))
    assert bench.details("preempted", "step") == [8] and not bench.report().of_kind("relaunch")


@pytest.mark.skipif(VERSION < (2, 0), reason="Only there does BestExporter export its first result, however bad.")
def test_a_relaunch_does_not_export_a_worse_model_as_the_best(bench):
    assert bench.finish(bench.start(script=[script("exporting")])).code == 0
    exports = sorted(bench.path.glob("model/export/best/*/variables"))
    assert [tf.train.load_variable(str(path / "variables"), "global_step") for path in exports] == [2, 4]
    assert bench.details("relaunch", "diagnosis") == ["killed"]


@pytest.mark.thorough
@pytest.mark.parametrize("way", ["dataset", "queues"])
def test_an_example_that_crashes_the_process_is_found_and_skipped_until_it_is_repaired(bench, way):
    def launch():
        result = bench.finish(bench.start(script=[script("crashing_decoder"), way]))
        assert result.code == 0, result.err
        return json.loads(result.out)

    (bench.path / "data").mkdir()
    for number in range(40):
        (bench.path / "data" / "{:02}".format(number)).write_text("crash" if number == 27 else str(number))
    assert launch() == [2 * (number != 27) for number in range(40)]
    (bad,) = bench.report().bad_examples
    assert (bad.details["path"], "crashes the process" in bad.message) == ("data/27", True)
    assert bench.details("relaunch", "diagnosis") == ["crash"] * 3
    if way == "dataset":
        assert launch()[26:28] == [4, 0]
        (bench.path / "data" / "27").write_text("27")
        assert launch()[26:28] == [6, 2]


@pytest.mark.thorough
def test_an_example_that_crashes_a_prediction_is_named_and_never_skipped(bench):
    (bench.path / "data").mkdir()
    for number in range(40):
        (bench.path / "data" / "{:02}".format(number)).write_text("crash" if number == 27 else str(number))
    result = bench.finish(
        bench.start("--independent-streams", script=[script("crashing_decoder"), "dataset", "predict"])
    )
    assert result[:2] == (1, "")
    assert "PairingError: data/27" in result.err and "crashes the process" in result.err
