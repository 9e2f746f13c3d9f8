import os
import sys

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")

#: Each of these folders needs a tox environment of its own, so it runs only when the command line names it.
collect_ignore = ["gpu", "ranks", "suites", "windows"]


@pytest.fixture(autouse=True)
def no_time_for_recovery_checkpoints(monkeypatch):
    """Or the step that a run goes back to would depend on the machine's speed. Their own tests bring a clock."""
    if "tests.support" in sys.modules:  # It imports TensorFlow.
        from resilient_train._training.recovery_checkpoints import RecoveryCheckpoints

        monkeypatch.setattr(RecoveryCheckpoints.__init__, "__defaults__", (lambda: 0.0,))
