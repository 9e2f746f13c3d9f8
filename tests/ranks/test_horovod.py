"""Two real ranks on 127.0.0.1. The job reaches its last step or stops with the reason, and never hangs."""

import importlib.util
import os
import signal
import sys

import pytest

from tests.cluster.network import private_network
from tests.supervisor.support import RUN, Bench, until
from tests.support import all_but, stored, write_records

pytestmark = pytest.mark.timeout(900)

JOB = os.path.join(os.path.dirname(os.path.abspath(__file__)), "job.py")
HOROVODRUN = ["horovodrun", "--gloo", "-np", "2", "-H", "127.0.0.1:2", "--network-interface", "lo"]


class Ranks(Bench):
    patience_secs = 600

    def __init__(self, path, network):
        super().__init__(path)
        self._network = network
        self.env = {name: value for name, value in self.env.items() if not name.lower().endswith("_proxy")}
        self.env["HOROVOD_CYCLE_TIME"] = "25"  # Milliseconds. Idle ranks would keep a core busy.
        self.write_shards()

    def write_shards(self, flip=()):
        for rank in range(2):
            write_records(self.path / "shard{}.record".format(rank), range(rank, 40, 2), flip=flip)

    def launch(self, *arguments, options=()):
        script = [*HOROVODRUN, sys.executable, JOB, *arguments]
        return self.start(*options, script=script, command=[*self._network, *RUN])

    def train(self, *arguments, options=()):
        return self.finish(self.launch(*arguments, options=options))

    def stored(self, name):
        return stored(self.path / "model", name)

    def seen(self):
        return [number for number, count in enumerate(self.stored("seen")) for _ in range(int(count))]

    def writers(self, kind):
        return sorted(event.writer.split("-", 1)[1].rpartition("-")[0] for event in self.report().of_kind(kind))


@pytest.fixture
def ranks(tmp_path):
    assert importlib.util.find_spec("horovod"), "Run these with: tox -e horovod"
    with private_network() as network:
        ranks = Ranks(tmp_path, network)
        yield ranks
        ranks.close()


@pytest.mark.parametrize("loop, lost", [("estimator", 7), ("monitored", 8)])
def test_a_damaged_shard_costs_one_record_and_no_rank_ends_alone(ranks, loop, lost):
    ranks.write_shards(flip=[lost])
    result = ranks.train(loop)
    assert result.code == 0, result.err
    assert ranks.seen() == all_but(40, lost)
    assert ranks.writers("damaged_range") == ["worker-1" if lost % 2 else "chief-0"]
    assert ranks.writers("run_started") == ["chief-0", "worker-1"]
    assert not ranks.report().of_kind("relaunch")


def test_a_nan_a_torn_checkpoint_and_a_killed_rank_are_survived(ranks):
    result = ranks.train("estimator", "--steps=30", "--faults", "nan:1:7", "tear:0:17", "kill:1:23")
    assert result.code == 0, result.err
    assert (ranks.stored("global_step"), ranks.seen()) == (30, sorted(all_but(40) + all_but(20)))
    assert ranks.details("relaunch", "diagnosis") == ["restart_required", "killed", "killed"]
    nan, *kills = ranks.details("relaunch", "error")
    assert "NaN" in nan and [error[:6] for error in kills] == ["Rank 0", "Rank 1"]
    assert "Input: guarded" in result.err and "HorovodBroadcast" not in result.err
    assert ranks.writers("checkpoint_set_aside") == ["chief-0"]
    assert ranks.details("resumed", "step") == [0, 0, 5, 5, 10, 10, 20, 20]
    assert ranks.details("weights", "origin") == ["initialised"] + ["resumed"] * 3


@pytest.mark.parametrize("loop", ["monitored", "slim", "plain"])
def test_other_loops_are_relaunched_together(ranks, loop):
    result = ranks.train(loop, "--steps=20", "--faults", "kill:1:12")
    assert result.code == 0, result.err
    assert (ranks.stored("global_step"), len(ranks.seen())) == (20, 40)
    assert "Rank 1: The process died of SIGKILL" in result.err


def test_a_rank_that_hangs_is_ended(ranks):
    result = ranks.train("monitored", "--steps=20", "--faults", "hang:1:12", options=["--hang-timeout-secs=5"])
    assert result.code == 0, result.err
    assert (ranks.stored("global_step"), ranks.details("relaunch", "diagnosis")) == (20, ["hang"])


def test_a_bug_in_one_rank_stops_the_job_and_is_named(ranks):
    result = ranks.train("estimator", "--steps=20", "--faults", "bug:1:7")
    assert result.code == 1
    assert "a mistake in the script" in result.err and "Relaunching" not in result.err


def test_sigterm_ends_all_ranks_and_is_not_relaunched(ranks):
    process = ranks.launch("monitored", "--steps=100000", "--faults", "mark:1:7")
    until((ranks.path / "mark:1:7").exists)
    process.send_signal(signal.SIGTERM)
    result = ranks.finish(process)
    assert result.code == 143 and "Relaunching" not in result.err
    assert ranks.stored("global_step") >= 7 and ranks.details("preempted", "saved")[0]


def test_a_supervisor_inside_a_rank_does_not_relaunch_it_alone(ranks):
    words = [*HOROVODRUN, *RUN, JOB, "monitored", "--steps=20", "--faults", "kill:1:7"]
    result = ranks.finish(ranks.spawn([*ranks._network, *words]))
    assert result.code and "Relaunching" not in result.err
    assert "put resilient-train run before the launcher" in result.err
