"""What is relaunched, how often, and what is said of it."""

import pytest

from resilient_train._diagnosis import Verdict, diagnose
from resilient_train._supervisor.exit_status import ProcessExit, failure_of
from tests.supervisor.support import ABORTED, CRASHED, KILLED

pytestmark = pytest.mark.no_tensorflow

DRIVER_FAULT = (
    "2019-10-05 10:00:00.1: F tensorflow/stream_executor/lib/statusor.cc:34] Attempting to fetch value instead of "
    "handling error Internal: failed to get device attribute 13 for device 0: CUDA_ERROR_UNKNOWN\n"
)


@pytest.mark.parametrize(
    "status, stderr, progressed, name, relaunched",
    [
        (-6, DRIVER_FAULT, False, "gpu_fault", True),
        (0xC0000409, DRIVER_FAULT, False, "gpu_fault", True),
        (-6, "failed call to cuDevicePrimaryCtxRetain: CUDA_ERROR_OUT_OF_MEMORY", False, "gpu_busy", True),
        (-6, "could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR", False, "cudnn_start", True),
        (-6, "Loaded runtime CuDNN library: 7.0\nCUDNN_STATUS_INTERNAL_ERROR", False, "cudnn_mismatch", False),
        (-6, "Blas SGEMM launch failed", False, "blas_launch", False),
        (-6, "CUDA driver version is insufficient", False, "driver_mismatch", False),
        (-6, "CUDA_ERROR_LAUNCH_FAILED", True, "gpu_fault", True),
        (-6, "  what():  std::bad_alloc", False, "host_memory_at_start", False),
        (-6, "  what():  std::bad_alloc", True, "crash", True),
        (-6, "AVX instructions, but these aren't available on your machine.", False, "cpu_mismatch", False),
        (-4, "", False, "cpu_mismatch", False),
        (-11, "", False, "crash", True),
        (0xC0000005, "", False, "crash", True),
        (3, "Fatal Python error: Aborted", False, "crash", True),
        (3, "", True, "unknown", False),
        (-9, "", False, "killed_at_start", False),
        (-9, "driver version is insufficient", True, "killed", True),
        (-15, DRIVER_FAULT, True, "asked_to_end", False),
        (143, DRIVER_FAULT, True, "asked_to_end", False),
    ],
)
def test_the_diagnosis_of_a_death(status, stderr, progressed, name, relaunched):
    rule = diagnose(ProcessExit(status, stderr).symptom(progressed, memory_growth=False))
    assert (rule.name, rule.verdict is Verdict.RESTART) == (name, relaunched)


def test_only_tensorflows_exceptions_are_read_for_gpu_faults():
    def verdict(kind):
        failure = failure_of(kind("CUDA_ERROR_LAUNCH_FAILED"), 0)
        return diagnose(ProcessExit(1, DRIVER_FAULT, failure, script_ended=True).symptom(True, False)).verdict

    assert verdict(type("OpError", (Exception,), {})) is Verdict.RESTART
    assert verdict(ValueError) is Verdict.STOP


def test_an_abort_is_relaunched_with_the_extra_arguments(bench):
    source = """
        note((sys.argv[1:], link.relaunched, os.path.exists("model")))
        if first_time():
            die(signal.SIGABRT, {!r})
        train(2)
    """.format(DRIVER_FAULT)
    result = bench.run(source, "--model-dir=model", "--relaunch-args=resume=True 'a b'", script=["script.py", "with"])
    assert result.code == 0
    assert bench.notes == ["(['with'], False, False)", "(['with', 'resume=True', 'a b'], True, False)"]
    (relaunch,) = bench.report().of_kind("relaunch")
    assert "SIGABRT" in relaunch.message and "attribute 13" in relaunch.message
    assert relaunch.details["diagnosis"] == "gpu_fault"
    assert bench.report().outcome == "finished"


def test_a_lasting_fault_backs_off_and_stops_with_advice(bench):
    source = "note('launch'); die(signal.SIGSEGV, {!r})".format(DRIVER_FAULT)
    result = bench.run(source, "--model-dir=model", "--max-attempts=3", "--backoff-secs=0.01")
    assert (result.code, len(bench.notes)) == (CRASHED, 3)
    first, second = bench.details("relaunch", "wait_secs")
    assert 0 < first <= 0.01 < second
    assert bench.report().outcome == "stopped"
    assert "Gave up after 3 launches" in result.err and "check the driver" in bench.report().reason


def test_new_checkpoints_refill_the_attempts_and_steps_stay_exact(bench):
    source = """
        for epoch in range(3):
            train(4, die_at=(2, 4, 9))
        train(None, die_at=(13,))
    """
    assert bench.run(source, "--max-attempts=2").code == 0
    assert bench.details("relaunch", "step") == [2, 4, 9, 13]
    assert [path.name for path in bench.path.glob("model/ckpt-*")] == ["ckpt-16"]
    assert list(bench.path.glob(".model.kept*")) == list(bench.temp.iterdir()) == []


def test_steps_stay_exact_though_the_script_was_edited_while_it_ran(bench):
    source = """
        train(2)
        if first_time():
            text = open(__file__).read()
            with open(__file__, "w") as file:
                file.write("# A new first line.\\n" + text)
        train(3, die_at=(4,))
    """
    assert bench.run(source).code == 0
    assert bench.details("relaunch", "step") == [4]
    assert [path.name for path in bench.path.glob("model/ckpt-*")] == ["ckpt-5"]


def test_saving_the_same_step_again_is_no_progress(bench):
    source = "note('launch'); link.enter('model', 'chief-0'); link.stepped(1); save(1); die()"
    assert bench.run(source, "--max-attempts=2").code == KILLED
    assert len(bench.notes) == 2


@pytest.mark.parametrize(
    "fault, code",
    [
        ("raise ValueError('CUDA_ERROR_UNKNOWN')", 1),
        ("die()", KILLED),
        ("import atexit; atexit.register(os.abort)", ABORTED),
        ("link.failed(RestartRequiredError('got over')); link.stepped(1); sys.exit(5)", 5),
    ],
)
def test_what_another_launch_would_not_change_is_not_relaunched(bench, fault, code):
    assert bench.run("from resilient_train import RestartRequiredError; note('launch'); " + fault).code == code
    assert bench.notes == ["launch"]


def test_a_parameter_server_is_relaunched_though_it_never_steps(bench):
    bench.env["TF_CONFIG"] = '{"task": {"type": "ps", "index": 0}}'
    assert bench.run("note('launch'); first_time() and die()").code == 0
    assert len(bench.notes) == 2


@pytest.mark.parametrize(
    "task, error, launches",
    [("evaluator", "CheckpointError", 2), ("evaluator", "ModelMismatchError", 1), ("chief", "CheckpointError", 1)],
)
def test_only_an_evaluator_waits_for_a_bad_checkpoint_to_be_replaced(bench, task, error, launches):
    bench.env["TF_CONFIG"] = '{"task": {"type": "%s", "index": 0}}' % task
    result = bench.run("import resilient_train as rt; note('launch')\nif first_time(): raise rt.{}()".format(error))
    assert (result.code, len(bench.notes)) == (2 - launches, launches)


def test_a_warning_from_before_the_last_step_is_not_taken_for_the_cause(bench):
    source = """
        link.enter("model", "chief-0")
        if first_time():
            print("driver version is insufficient", file=sys.stderr)
            wait_for("seen")
            for role in "ab":  # Each is answered in a look of its own.
                link.enter("model", role)
            link.stepped(1)
            os.abort()
    """
    bench.write(source)
    process = bench.start()
    assert any(b"insufficient" in line for line in iter(process.stderr.readline, b""))
    bench.touch("seen")
    assert bench.finish(process).code == 0
    assert bench.details("relaunch", "diagnosis") == ["crash"]


def test_cudnn_gets_one_more_launch_with_memory_growth_though_the_launcher_swallows_the_error(bench):
    bench.env.pop("TF_FORCE_GPU_ALLOW_GROWTH", None)
    source = """
        from resilient_train import RestartRequiredError
        note(os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH"))
        try:
            raise RestartRequiredError("A new process is needed.") from RuntimeError("cuDNN failed to initialize")
        except Exception as error:
            link.failed(error)
            sys.exit(1)
    """
    result = bench.run(source)
    assert (result.code, bench.notes) == (1, ["None", "true"])
    assert "does not start with memory growth either" in result.err


def test_a_run_that_had_a_gpu_waits_for_it(bench):
    source = """
        link.enter("model", "chief-0")
        link.devices(not link.relaunched or not first_time("lost"))
        note("training")
        first_time() and os.abort()
    """
    assert bench.run(source).code == 0
    assert bench.notes == ["training"] * 2
    assert bench.details("relaunch", "diagnosis") == ["crash", "gpu_lost"]


def test_the_next_child_writes_the_events_for_a_url(bench):
    source = """
        from resilient_train._files import FileSystem
        class Bucket(FileSystem):
            is_local = False
            def makedirs(self, path): super().makedirs(path.replace("store://", ""))
            def write(self, path, data): super().write(path.replace("store://", ""), data)
        link._file_system = lambda url: Bucket()
        link.enter("store://model/", "chief-0")
        link.checkpoint("store://model/ckpt-3", 3, ["store://model/ckpt-3"])
        first_time() and os.abort()
    """
    result = bench.run(source)
    assert result.code == 0
    assert bench.details("relaunch", "diagnosis") == ["crash"]
    assert "Could not keep a copy" in result.err and "only in this log" in result.err
    assert not (bench.path / "store:").exists()
