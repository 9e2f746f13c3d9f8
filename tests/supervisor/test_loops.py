"""A hand-written loop is relaunched, or stopped, by the restores, steps and saves that were seen of it."""

import glob

import pytest

from resilient_train._tf import VERSION, tf
from tests.supervisor.support import script

pytestmark = [
    pytest.mark.tf14,
    pytest.mark.skipif(VERSION >= (1, 13), reason="Later releases take twice as long to import."),
]

IN_AN_OBJECT = """
import os, tensorflow as tf
class Trainer:
    def train(self):
        weight = tf.Variable(0.0)
        update = tf.train.GradientDescentOptimizer(1.0).minimize(-weight)
        saver, session = tf.train.Saver(), tf.Session()
        session.run(weight.initializer)
        if tf.train.latest_checkpoint("model"):
            saver.restore(session, tf.train.latest_checkpoint("model"))
        done, self.state = int(session.run(weight)), {{}}
        {count} = {start}
        while {count} < 12:
            session.run(update)
            {count} += 1
            if {count} % 3 == 0:
                saver.save(session, "model/net", {count})
            if {count} == 8 and not done:
                os.kill(os.getpid(), 9)
        print(int(session.run(weight)))
Trainer().train()
"""


def run(bench, *arguments, options=()):
    result = bench.finish(bench.start(*options, script=[script("own_saver"), *arguments]))
    return result._replace(out=[int(word) for word in result.out.split()])


def steps_in(directory):
    return tf.train.load_variable(str(directory), "weights")[0]


@pytest.mark.parametrize("keep", [5, 1])
def test_a_torn_checkpoint_costs_the_steps_since_the_one_before(bench, keep):
    result = run(bench, "tear:8", "kill:8", "--resumes", "--keep={}".format(keep))
    assert result[:2] == (0, [0, 3, 12]), result.err
    report = bench.report()
    assert (report.outcome, len(report.checkpoints_set_aside), len(report.of_kind("relaunch"))) == ("finished", 1, 1)
    assert not (bench.path / "resilient_train_run").exists() and not list(bench.temp.iterdir())


def test_weights_that_are_not_finite_are_a_relaunch_from_the_last_finite_ones(bench):
    assert run(bench, "nan:8", "--resumes")[:2] == (0, [0, 6, 12])


def test_a_loop_that_diverges_each_time_is_given_up(bench):
    result = run(bench, "always_nan:8", "--resumes", options=["--max-attempts=2"])
    assert result[:2] == (1, [0, 6]) and steps_in(bench.path / "model") == 6
    assert "NaN" in bench.report().of_kind("run_ended")[-1].message


@pytest.mark.parametrize("directory", ["model", "model{pid}"])
def test_a_relaunch_that_has_not_restored_stops_before_its_first_step(bench, directory):
    result = run(bench, "kill:8", "--directory=" + directory)
    assert result[:2] == (1, [0, 0]) and "--relaunch-args" in result.err
    (state_file,) = bench.path.glob("model*/checkpoint")
    assert steps_in(state_file.parent) == 6 and len(glob.glob(str(bench.path / "model*" / "*.index"))) == 2


@pytest.mark.parametrize("tear, start", [([], 6), (["tear:8"], 3)], ids=["valid", "torn"])
def test_the_resume_flag_is_given_the_newest_valid_checkpoint(bench, tear, start):
    options = ["--relaunch-args=--restore={checkpoint}"]
    result = run(bench, "kill:2", "kill:8", *tear, "--directory=model{pid}", options=options)
    assert result[:2] == (0, [0, 0, start, 12]), result.err
    assert result.err.count("have been cut short") == len(tear)


def test_a_loop_that_waits_for_a_dead_loader_is_relaunched(bench):
    result = run(bench, "loader_dies:8", "--resumes", options=["--hang-timeout-secs=2"])
    assert result.code == 0 and result.out[:2] == [0, 6] and result.out[-1] == 12
    assert "image file is truncated" in bench.report().of_kind("stall")[0].message


def test_a_relaunch_that_leaves_out_the_loop_is_no_success(bench):
    result = run(bench, "kill:8", "--once")
    assert result[:2] == (1, [0]) and "cut short at step 7" in result.err


@pytest.mark.parametrize("start, result", [("0", (1, "")), ("done", (0, "12\n"))])
@pytest.mark.parametrize("count", ["self.step", "self.state['step']"])
def test_a_count_that_is_kept_in_an_object_is_seen(bench, count, start, result):
    (bench.path / "train.py").write_text(IN_AN_OBJECT.format(count=count, start=start))
    ended = bench.finish(bench.start(script=["train.py"]))
    assert ended[:2] == result, ended.err
    assert (count + " in train.py, train is 0, and was 6" in ended.err) == (start == "0")


WITH_SCORES = """
import os, tensorflow as tf
weight = tf.Variable(0.0)
update = tf.train.GradientDescentOptimizer(1.0).minimize(-weight)
saver, best_saver, session, scores = tf.train.Saver(), tf.train.Saver(), tf.Session(), []
session.run(weight.initializer)
if tf.train.latest_checkpoint("model"):
    saver.restore(session, tf.train.latest_checkpoint("model"))
done = int(session.run(weight))
for step in range(done + 1, 13):
    session.run(update)
    scores.append(abs(step - 4))
    if {keeps_best} and scores[-1] == min(scores):
        best_saver.save(session, "best/net")
    if step % 3 == 0:
        saver.save(session, "model/net", step)
    if step == 8 and not done:
        os.kill(os.getpid(), 9)
print(int(session.run(weight)))
"""


@pytest.mark.parametrize("keeps_best, result", [(True, (1, "")), (False, (0, "12\n"))])
def test_a_list_of_scores_is_missed_only_by_a_script_that_chooses_its_saves(bench, keeps_best, result):
    (bench.path / "best").mkdir()
    (bench.path / "train.py").write_text(WITH_SCORES.format(keeps_best=keeps_best))
    ended = bench.finish(bench.start(script=["train.py"]))
    assert ended[:2] == result, ended.err
    assert ("scores's length" in ended.err) == keeps_best
    assert not keeps_best or tf.train.load_variable(str(bench.path / "best"), "Variable") == 4
