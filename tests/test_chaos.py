"""A short chaos soak. ``benchmarks/README.md`` has the long one."""

import os
import subprocess
import sys

import pytest

from resilient_train._tf import VERSION

CHAOS = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "benchmarks", "chaos")
KINDS = ["damaged_checkpoint", "hang", "nan", "torn_save"]


@pytest.mark.skipif(VERSION[:2] != (1, 15), reason="It takes most of a minute, so it runs on TensorFlow 1.15 only.")
@pytest.mark.timeout(600)
def test_a_run_through_faults_ends_with_the_weights_of_one_without(tmp_path):
    result = subprocess.run(
        [sys.executable, CHAOS, "--faults=4", "--max-secs=540", "--kinds", *KINDS],
        env=dict(os.environ, TMPDIR=str(tmp_path)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        universal_newlines=True,
    )
    assert result.returncode == 0, result.stdout
    assert "Faults: 4 ({} 1)".format(" 1, ".join(KINDS)) in result.stdout
