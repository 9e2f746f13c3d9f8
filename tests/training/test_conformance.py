"""Each kind of fault, through each entry point."""

import json
import os
import subprocess
import sys

import pytest

import resilient_train as rt
from resilient_train import _cli
from tests.training import loops, scenarios

#: The public name of each entry point, with the loop that it is tried on.
IN_PROCESS = {
    "train": loops.wrapped_estimator,
    "train_and_evaluate": loops.wrapped_train_and_evaluate,
    "slim": loops.wrapped_slim,
    "protect Estimator": loops.protected(loops.stock_estimator),
    "protect Slim": loops.protected(loops.stock_slim),
    "protect MonitoredTrainingSession": loops.protected(loops.stock_monitored),
}
#: The arguments before and after the script, and its environment.
SUPERVISED = {
    "run": (["-m", "resilient_train", "run", "--backoff-secs=0"], [], {}),
    "app": ([], ["--resilient", "--resilient_backoff_secs=0"], {"THROUGH_APP_RUN": "1"}),
}
NO_WAYS_IN = {"augment", "data", "hooks", "guard_input_fn", "load_report", "check", "repair", "report"}

#: These run in each kind of loop on every runtime.
IN_EACH_LOOP = (scenarios.bad_example, scenarios.faults_in_a_queue, scenarios.lost_session)


def case(scenario, way):
    is_everywhere = way == "train" or (scenario in IN_EACH_LOOP and way in ("slim", "protect MonitoredTrainingSession"))
    marks = [pytest.mark.tf14] * (scenario in scenarios.ON_ALL_RUNTIMES) + [pytest.mark.thorough] * (not is_everywhere)
    return pytest.param(scenario, way, id="{}-{}".format(scenario.__name__, way), marks=marks)


def test_no_way_in_is_missing():
    public = {name for name in rt.__all__ if name.islower()} | set(_cli._COMMANDS)
    assert {way.split()[0] for way in [*IN_PROCESS, *SUPERVISED]} == public - NO_WAYS_IN


@pytest.mark.parametrize("scenario, way", [case(each, way) for each in scenarios.SCENARIOS for way in IN_PROCESS])
def test_in_process(scenario, way, tmp_path):
    scenario(IN_PROCESS[way], tmp_path)


@pytest.fixture(scope="module", params=SUPERVISED)
def failures(request, tmp_path_factory):
    """One process goes through all scenarios, since each start imports TensorFlow."""
    before, after, variables = SUPERVISED[request.param]
    home = tmp_path_factory.mktemp(request.param)
    root = os.path.dirname(os.path.dirname(os.path.dirname(scenarios.__file__)))
    path = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *before, scenarios.__file__, str(home), *after]
    subprocess.run(command, cwd=str(home), env=dict(os.environ, PYTHONPATH=path, **variables), check=True)
    return json.loads((home / "failures.json").read_text())


@pytest.mark.parametrize("scenario", scenarios.SCENARIOS, ids=lambda scenario: scenario.__name__)
@pytest.mark.thorough
def test_supervised(scenario, failures):
    assert failures[scenario.__name__] == ""
