"""The statement that ends a supervised run."""

import pytest

pytestmark = pytest.mark.no_tensorflow

CALL = """
    import resilient_train as rt
    from resilient_train._ledger import Ledger
    ledger = Ledger(rt.Policy(), "model", role="chief-0")
    ledger.record("resumed", "", step=saved_step())
    if first_time("met"):
        ledger.record("bad_example", "a.jpg is bad. Raise Policy.max_bad_fraction.", "key", name="a.jpg")
    train(6, die_at=(3,))
    ledger.end_run(None, "", final_step=6)
"""


def statements(result):
    return [line for line in result.err.splitlines() if "Finished" in line or "Stopped" in line]


def test_there_is_one_and_it_has_the_faults_of_all_launches(bench):
    result = bench.run(CALL)
    assert statements(result) == [
        "INFO:resilient_train: Finished at step 6 (6 steps run): the script ended after 1 relaunch"
    ]
    assert "1 bad example skipped: a.jpg" in result.err and "Raise --max-bad-fraction." in result.err
    assert bench.details("relaunch", "wait_secs") == [0]


def test_a_script_that_fails_after_its_training_has_not_finished(bench):
    (statement,) = statements(bench.run(CALL + "    raise KeyError('export')"))
    assert statement.endswith("Stopped at step 6 (6 steps run): The script failed with KeyError: 'export'")


def test_a_script_that_takes_no_step_is_told_so_and_leaves_no_ledger(bench):
    assert statements(bench.run("pass")) == ["INFO:resilient_train: Finished: no training step was run. No faults."]
    assert not list(bench.path.glob("**/resilient"))
