"""The real GPU wheels on a simulated driver."""

import json
import os
import re
import sys

import pytest

from tests.support import all_but, write_records

JOB = os.path.join(os.path.dirname(os.path.abspath(__file__)), "job.py")
COUNT = 12
ALLOCATIONS, FAULTS = r"\d+ MiB allocated on GPU \d+", r"refused|failed"


@pytest.fixture(autouse=True)
def records(machine):
    write_records(machine.path / "train.record", range(COUNT))


def stock(machine, *arguments):
    return machine.finish(machine.spawn([sys.executable, JOB, *arguments]))


def supervised(machine, *arguments):
    return machine.finish(machine.start("--model-dir=model", script=[JOB, *arguments]))


def printed(result):
    assert result.code == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


@pytest.mark.parametrize("part", ["prefetch_to_device", "copy_to_device", "iterator_on_gpu"])
def test_a_pipeline_that_ends_on_the_gpu_runs_as_in_stock_and_is_guarded(machine, part):
    ((examples, devices),) = printed(stock(machine, part))
    assert examples == all_but(COUNT) and (devices == ["GPU:0"] or part == "iterator_on_gpu")
    assert printed(supervised(machine, part)) == [[examples, devices]]
    write_records(machine.path / "train.record", range(COUNT), bad=[3], flip=[8])
    assert printed(supervised(machine, part)) == [[all_but(COUNT, 3, 8), devices]]


@pytest.mark.parametrize("part", ["dataset", "queue"])
def test_a_skip_opens_no_hidden_gpu_and_takes_no_memory(machine, part):
    printed(stock(machine, part, "--visible=1", "--growth"))
    in_stock = machine.logged(ALLOCATIONS)
    machine.switch()
    write_records(machine.path / "train.record", range(COUNT), bad=[3])
    ((examples, _),) = printed(supervised(machine, part, "--visible=1", "--growth"))
    assert (examples, machine.opened, machine.logged(ALLOCATIONS)) == (all_but(COUNT, 3), [1], in_stock)


def test_the_barrier_copies_one_scalar_to_the_host_and_no_gradient(machine):
    result = machine.finish(machine.spawn([sys.executable, os.path.join(os.path.dirname(JOB), "one_step.py")]))
    assert result.code == 0, result.err
    assert machine.logged(r"(\d+) bytes copied to the host") == ["1"]


def test_check_opens_no_gpu_so_it_runs_beside_a_job_that_holds_one(machine):
    machine.switch(BUSY=0)
    assert stock(machine, "queue").code and machine.logged(FAULTS)
    machine.switch(BUSY=0)
    write_records(machine.path / "train.record", range(COUNT), bad=[3])
    result = machine.finish(machine.spawn([sys.executable, "-m", "resilient_train", "check", "train.record"]))
    assert result.code == 1 and "img3.jpg" in result.out, result.err
    assert (machine.opened, machine.logged(FAULTS)) == ([], [])


@pytest.mark.parametrize(
    "switches, words, event, diagnosis",
    [
        ({"COUNT": 1, "BAD_ATTRIBUTE": 13}, "failed to get device attribute 13", "relaunch", "gpu_fault"),
        ({"COUNT": 1, "BUSY": 0}, "CUDA_ERROR_OUT_OF_MEMORY", "relaunch", "gpu_busy"),
        ({"BUSY": 0}, "not supported by XLA service|CUDA_ERROR_OUT_OF_MEMORY", "relaunch", "gpu_busy"),
        ({"BUSY": 1}, "Invalid device ordinal|CUDA_ERROR_OUT_OF_MEMORY", "relaunch", "gpu_busy"),
        ({"COUNT": 1, "RUNTIME_ERROR": 46}, r"cudaGetDevice\(\) failed.*busy", "retry", "gpu_busy"),
    ],
    ids=["attribute-13", "busy", "first-busy", "second-busy", "cudaGetDevice"],
)
def test_a_fault_at_the_start_is_survived(machine, switches, words, event, diagnosis):
    machine.switch(TIMES=1, **switches)
    died = stock(machine, "estimator")
    assert died.code and re.search(words, died.err)
    machine.switch(TIMES=2, **switches)
    assert printed(supervised(machine, "estimator")) == [sum(range(COUNT))]
    assert len(machine.logged(FAULTS)) == 2 and 0 in machine.opened
    assert machine.details(event, "diagnosis") == [diagnosis] * 2


def test_a_driver_that_is_too_old_stops_the_run_at_once(machine):
    machine.switch(COUNT=1, RUNTIME_ERROR=35)
    result = supervised(machine, "estimator")
    assert result.code == 1 and "Update the driver" in result.err
    assert len(machine.logged(FAULTS)) == 1
