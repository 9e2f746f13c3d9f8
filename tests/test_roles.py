"""Which task a process is, by its environment."""

import json
import sys
import types

import pytest

from resilient_train import _roles

pytestmark = pytest.mark.no_tensorflow


@pytest.mark.parametrize("variable", ["SLURM_PROCID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"])
def test_a_number_from_a_launcher_is_a_rank_only_in_a_task_that_talks_to_the_others(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert _roles.rank() is None
    monkeypatch.setitem(sys.modules, "horovod.tensorflow", types.SimpleNamespace(size=lambda: 2))
    assert _roles.rank() == 1


@pytest.mark.parametrize(
    "other, index, role",
    [("ps", 0, "chief-0"), ("ps", 1, "worker-1"), ("chief", 0, "worker-0"), ("master", 0, "worker-0")],
)
def test_worker_0_is_the_chief_of_a_cluster_without_one(monkeypatch, other, index, role):
    cluster = {"worker": [], other: []}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}))
    config = types.SimpleNamespace(cluster_spec=types.SimpleNamespace(jobs=cluster), task_type="worker", task_id=index)
    assert str(_roles.Role.expected()) == str(_roles.Role.of_config(config)) == role
