"""However a script arranges its training calls, a relaunch ends at the step that a healthy run ends at."""

import pytest

from resilient_train._supervisor.history import LaunchHistory
from resilient_train._supervisor.journal import Journal, TrainCall

pytestmark = pytest.mark.no_tensorflow


class Killed(Exception):
    pass


class Run:
    """Is killed once at each of some moments: after a step, or after the call that ends at a step."""

    def __init__(self, kills, script_resumes=False):
        self.kills, self.script_resumes = set(kills), script_resumes
        self.history = LaunchHistory()
        self.step, self.results = 0, {}

    def finish(self, script):
        while True:
            self.planner = Journal(
                self.history.calls.get("", []), dict(self.results), self.step, self.script_resumes, self.report
            )
            try:
                script(self)
                return self.step
            except Killed:
                continue

    def saved_step(self):
        key = self.planner.result_key("state")
        known = self.planner.recall(key)
        self.results[key] = self.step if known is None else known
        return self.results[key]

    def report(self, index, call):
        self.history.apply({"kind": "call", "index": index, "call": call})

    def train(self, steps=None, max_steps=None):
        plan = self.planner.begin(TrainCall.here(steps, max_steps, self.step))
        if not plan.done:
            start = self.step if plan.start is None else plan.start
            while self.step < (start + 4 if plan.target is None else plan.target):
                self.step += 1
                self.pass_by(self.step)
            self.planner.end(self.step)
            self.pass_by(self.step + 0.5)

    def pass_by(self, moment):
        if moment in self.kills:
            self.kills.remove(moment)
            raise Killed()


def one_call(run):
    run.train(12)


def epochs(run):
    for _epoch in range(3):
        run.train(4)


def epochs_without_a_limit(run):
    for _name in "abc":
        run.train()


def rising_max_steps(run):
    for _index, limit in enumerate([4, 8, 12]):
        run.train(max_steps=limit)


def the_rest(run):
    run.train(12 - run.step)


def the_rest_in_pieces(run):
    while run.step < 12:
        run.train(min(4, 12 - run.step))


def the_remaining_epochs(run):
    for _epoch in range(run.saved_step() // 4, 3):
        run.train(4)


def two_phases(run):
    if run.saved_step() < 4:
        run.train(4)
    run.train(4)
    run.train(4)


def a_count_of_the_remaining_epochs(run):
    for _ in "x" * (3 - run.saved_step() // 4):
        run.train(4)


MOMENTS = [1, 3, 4, 4.5, 5, 8, 8.5, 11, 12, 12.5]
KILLS = [{first, second} for first in MOMENTS for second in MOMENTS] + [set(MOMENTS)]


@pytest.mark.parametrize(
    "script",
    [one_call, epochs, epochs_without_a_limit, rising_max_steps, the_rest, the_rest_in_pieces, the_remaining_epochs]
    + [two_phases, a_count_of_the_remaining_epochs],
)
def test_the_last_step_is_exact_wherever_the_kills_fall(script):
    for kills in KILLS:
        run = Run(kills)
        assert run.finish(script) == 12, kills
        assert all(moment % 1 for moment in run.kills)


def test_a_script_that_says_it_resumes_has_no_call_skipped():
    for kills in KILLS:
        assert Run(kills, script_resumes=True).finish(a_count_of_the_remaining_epochs) == 12, kills


@pytest.mark.parametrize("script", [epochs, epochs_without_a_limit])
def test_a_completed_call_whose_checkpoint_is_lost_is_run_again(script):
    run = Run({9})

    def falling_back(run):
        run.step = min(run.step, 6)
        script(run)

    assert run.finish(falling_back) == 12
    assert [call.end for call in run.history.calls[""]] == [4, 8, 12]


@pytest.mark.parametrize(
    "loop",
    [
        "for _ in range(3 - saved_step() // 4):\n    train(4, die_at=(4,))",
        "left = 3 - saved_step() // 4\nfor _ in range(left):\n    train(4, die_at=(4,))",
        "done = saved_step() // 4\nwhile done < 3:\n    train(4, die_at=(4,))\n    done += 1",
        "done = saved_step() // 4\nfor i in range(9):\n    if done + i == 3:\n        break\n    train(4, die_at=(4,))",
    ],
    ids=["computed in place", "a variable", "while", "break"],
)
def test_a_script_that_counts_what_is_left_does_not_end_early(bench, loop):
    result = bench.run(loop + "\nprint(saved_step())")
    assert result[:2] == (0, "12\n") and len(bench.report().of_kind("relaunch")) == 1


@pytest.mark.parametrize(
    "loop",
    [
        "for _ in range(3)",
        "for _ in range(1, settings['epochs'] + 1)",
        "for _ in range(flags.epochs)",
        "for _ in rates",
    ],
)
def test_a_look_at_the_checkpoint_does_not_lengthen_a_loop_of_fixed_length(bench, loop):
    source = """
        import argparse
        settings, flags, rates = {{"epochs": 3}}, argparse.Namespace(epochs=3), [0.1, 0.01, 0.001]
        print("starting at", saved_step(), file=sys.stderr)
        {}:
            train(4, die_at=(6,))
        print(saved_step())
    """
    assert bench.run(source.format(loop))[:2] == (0, "12\n")


@pytest.mark.parametrize("options, result", [([], (1, "")), (["--script-resumes"], (0, "12\n"))])
def test_a_script_that_keeps_its_progress_in_a_file_of_its_own_needs_the_users_word(bench, options, result):
    (bench.path / "done").write_text("0")
    source = """
        while int(open("done").read()) < 3:
            train(4, die_at=(5,))
            done = int(open("done").read()) + 1
            print(done, file=open("done", "w"), flush=True)
        print(saved_step())
    """
    assert bench.run(source, *options)[:2] == result


def test_a_count_that_comes_from_nowhere_visible_does_not_end_as_a_success(bench):
    result = bench.run("for _ in 'x' * int(str(1 if link.relaunched else 3)):\n    train(4, die_at=(9,))")
    assert result.code == 1 and "--script-resumes" in result.err


@pytest.mark.parametrize("options, code", [([], 1), (["--script-resumes"], 0)])
def test_a_script_that_takes_a_checkpoint_for_the_end_of_training_is_no_success(bench, options, code):
    result = bench.run("if not saved_step():\n    train(10, die_at=(6,))", *options)
    assert (result.code, "ended without training" in result.err) == (code, bool(code))


def test_a_script_may_leave_out_training_that_was_complete(bench):
    source = "if not saved_step():\n    train(10)\n    first_time() and die()"
    assert bench.run(source).code == 0 and len(bench.report().of_kind("relaunch")) == 1
