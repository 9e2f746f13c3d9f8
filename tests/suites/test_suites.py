"""What passes on stock passes under protection."""

import importlib.util
import json
import subprocess
import sys

import pytest

SLIM = "learning evaluation training.training training.evaluation data.parallel_reader data.dataset_data_provider"
DETECTION = "inputs builders.dataset_builder builders.input_reader_builder_tf1 legacy.trainer_tf1 core.batcher_tf1"
MODULES = ["tf_slim.{}_test".format(name) for name in SLIM.split() + ["data.prefetch_queue"]]
if importlib.util.find_spec("object_detection"):
    MODULES += ["object_detection.{}_test".format(name) for name in DETECTION.split() + ["core.prefetcher_tf1"]]

#: The tests that expect a fault which a protected run survives, or stops at sooner.
DIFFERENT = {}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("module", MODULES)
def test_no_unlisted_test_differs(module):
    output = subprocess.check_output([sys.executable, "-m", "tests.suites.outcomes", module])
    outcomes = json.loads(output.decode().splitlines()[-1])
    if outcomes and not any(stock == "passes" for stock, _ in outcomes.values()):
        pytest.skip("None of its tests passes on this release of stock TensorFlow.")
    assert outcomes
    differing = {"{}.{}".format(module, name): ours for name, (stock, ours) in outcomes.items() if stock != ours}
    assert {name: ours for name, ours in differing.items() if name not in DIFFERENT or ours == "hangs"} == {}
