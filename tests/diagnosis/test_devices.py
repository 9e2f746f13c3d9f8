"""GPU faults that the simulated driver cannot produce, by the words that TensorFlow's source has for them."""

import pytest

from resilient_train._diagnosis import Phase, Symptom, Verdict, diagnose
from resilient_train._errors import RestartRequiredError
from resilient_train._supervisor.exit_status import ProcessExit, failure_of

pytestmark = pytest.mark.no_tensorflow

BLAS = "Blas GEMM launch failed : a.shape=(32, 10), b.shape=(10, 5), m=32, n=5, k=10"
ILLEGAL = "E cuda_event.cc:29] Error polling for event status: failed to query event: CUDA_ERROR_ILLEGAL_ADDRESS\n"
NO_CUBLAS = "E cuda_blas.cc:238] failed to create cublas handle: CUBLAS_STATUS_ALLOC_FAILED\n"
NO_CUDNN = "E cuda_dnn.cc:329] Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR\n"
OLD_CUDNN = "E cuda_dnn.cc:319] Loaded runtime CuDNN library: 7.1.4 but source was compiled with: 7.6.0.\n"
NO_DRIVER = (
    "E cuda_driver.cc:318] failed call to cuInit: CUDA_ERROR_UNKNOWN: unknown error\n"
    "E cuda_diagnostics.cc:313] kernel version 418.87.0 does not match DSO version 430.50.0\n"
)
BACKING_OFF = (
    "E cuda_driver.cc:828] failed to allocate 7.92G (8508145664 bytes) from device: CUDA_ERROR_OUT_OF_MEMORY\n"
    "E cuda_driver.cc:893] failed to alloc 1073741824 bytes on host: CUDA_ERROR_OUT_OF_MEMORY: out of memory\n"
    "W bfc_allocator.cc:239] Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.1GiB. The caller indicates "
    "that this is not a failure, but may mean that there could be performance gains if more memory were available.\n"
)


def op_error(kind, message):
    return type(kind, (type("OpError", (Exception,), {}),), {})(message)


def after_exception(error, stderr, progressed=True, growth=False):
    return diagnose(ProcessExit(1, stderr, failure_of(error, 0), script_ended=True).symptom(progressed, growth))


@pytest.mark.parametrize(
    "kind, message, at_start, later",
    [
        ("InternalError", "Dst tensor is not initialized.", "out_of_memory_at_start", "out_of_memory"),
        ("ResourceExhaustedError", "failed to allocate memory", "out_of_memory_at_start", "out_of_memory"),
        ("ResourceExhaustedError", "Out of memory while trying to allocate 8 bytes.", "out_of_memory_at_start", None),
        ("InternalError", "cuDNN launch failure : input shape([1,3,8,8])", "gpu_fault", "gpu_fault"),
        ("InternalError", "GPU sync failed", "gpu_fault", "gpu_fault"),
        ("InternalError", BLAS, "blas_launch", "gpu_fault"),
        ("UnimplementedError", "DNN library is not found.", "cudnn_start", "cudnn_start"),
        ("InternalError", "Attempting to perform BLAS operation without BLAS support", "cublas_start", "cublas_start"),
    ],
)
def test_the_error_of_a_step(kind, message, at_start, later):
    found = [diagnose(Symptom.of(op_error(kind, message), Phase.STEP, progressed)) for progressed in (False, True)]
    assert [rule.name for rule in found] == [at_start, later or "out_of_memory"]


@pytest.mark.parametrize(
    "message, stderr, name, verdict",
    [
        (BLAS, ILLEGAL, "gpu_fault", Verdict.RESTART),
        (BLAS, NO_CUBLAS, "cublas_start", Verdict.RESTART),
        (BLAS, BACKING_OFF, "blas_launch", Verdict.STOP),
        ("cuDNN launch failure", NO_CUDNN, "cudnn_start", Verdict.RESTART),
        ("cuDNN launch failure", ILLEGAL + NO_CUDNN, "gpu_fault", Verdict.RESTART),
        ("DNN library is not found.", OLD_CUDNN, "cudnn_mismatch", Verdict.STOP),
        ("GPU sync failed", "Resource exhausted: OOM when allocating tensor", "out_of_memory_at_start", Verdict.STOP),
    ],
)
def test_the_cause_wins_over_its_symptom(message, stderr, name, verdict):
    raised = after_exception(op_error("InternalError", message), stderr, progressed=False)
    aborted = diagnose(ProcessExit(-6, stderr + "\n" + message).symptom(False, False))
    assert [(rule.name, rule.verdict) for rule in (raised, aborted)] == [(name, verdict)] * 2


def test_a_library_gets_one_launch_with_memory_growth():
    first, second = (after_exception(op_error("InternalError", BLAS), NO_CUBLAS, growth=on) for on in (False, True))
    assert (first.wants_memory_growth, second.verdict) == (True, Verdict.STOP)


@pytest.mark.parametrize("noise", [BACKING_OFF, NO_DRIVER])
@pytest.mark.parametrize("status, words", [(-11, ""), (1, ""), (-4, ""), (-6, "  what():  std::bad_alloc")])
def test_the_lines_of_a_healthy_run_decide_nothing(noise, status, words):
    with_noise, without = (diagnose(ProcessExit(status, text + words).symptom(False, False)) for text in (noise, ""))
    assert with_noise == without
    assert after_exception(op_error("FailedPreconditionError", "Table not initialized."), noise).name == "unknown"


def test_why_cuda_did_not_start_counts_once_the_gpu_is_missed():
    assert after_exception(RestartRequiredError("An earlier launch had a GPU"), NO_DRIVER).name == "driver_mismatch"


@pytest.mark.parametrize(
    "kind, message, name",
    [
        ("UnknownError", "ncclAllGather failed: unhandled cuda error (run with NCCL_DEBUG=INFO)", "nccl_fault"),
        ("UnknownError", "NCCL async error: remote process exited or there was a network error", "nccl_fault"),
        ("UnknownError", "ncclCommInitRank failed: invalid usage", "unknown"),
        ("UnknownError", "cudaEventQuery failed: uncorrectable ECC error encountered", "gpu_fault"),
        ("InternalError", "cuDNN Backward Filter function launch failure : input shape([1,3,8,8])", "gpu_fault"),
        ("InternalError", "cudnn PoolBackward launch failed", "gpu_fault"),
        ("InternalError", "Failed to call ThenRnnForward with model config: [rnn_mode", "gpu_fault"),
        ("NotFoundError", "No algorithm worked!", "cudnn_no_algorithm"),
        ("NotFoundError", "data/No algorithm worked!; No such file or directory", "unknown"),
    ],
)
def test_a_fault_of_nccl_or_cudnn_is_the_same_to_the_process_and_its_supervisor(kind, message, name):
    error, request = op_error(kind, message), RestartRequiredError("Only a new process can go on.")
    request.__cause__ = error
    rules = [diagnose(Symptom.of(error, Phase.STEP, True)), after_exception(error, "")]
    rules += [after_exception(request, "")] * (name != "unknown")
    assert {rule.name for rule in rules} == {name}


@pytest.mark.parametrize("phase", [Phase.EXAMPLE, Phase.READ, Phase.CREATE, Phase.SAVE])
def test_an_outage_of_hdfs_is_retried(phase):
    errors = [op_error("NotFoundError", words) for words in ("Connection refused", "Unknown error 255")]
    errors.append(op_error("UnknownError", "hdfs://namenode/a.record; Unknown error 255"))
    assert {diagnose(Symptom.of(error, phase)).verdict for error in errors} == {Verdict.RETRY}
