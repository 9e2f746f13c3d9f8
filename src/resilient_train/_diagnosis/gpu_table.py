"""The rows of the diagnosis table for GPUs. One fault sets off several errors, so causes come before symptoms."""

from typing import Any

from resilient_train._diagnosis.rules import QUOTING_TYPES, Phase, Rule, Verdict

_EXIT = (Phase.EXIT,)
_START = (Phase.CREATE, Phase.EXIT)
_CUDNN_START = (
    r"CUDNN_STATUS_(INTERNAL_ERROR|ALLOC_FAILED|NOT_INITIALIZED)|cuDNN failed to initialize|DNN library is not found"
    r"|Fail to find the dnn implementation|DNN library initialization failed"
)
_CUBLAS_START = r"CUBLAS_STATUS_(ALLOC_FAILED|NOT_INITIALIZED)|without BLAS support|No blas support for stream"
_BLAS_LAUNCH = r"Blas \w+ launch failed"
#: Before the first step, these as often mean a shape that cuDNN does not support.
_DNN_LAUNCH = r"DNN Backward \w+ function launch failure|dnn Pool\w+ launch failed|Failed to call (Then|Do)Rnn"
_NO_ALGORITHM = r"(?m)^No algorithm (without scratch )?worked!"
#: Horovod's words, then NCCL's. Its "invalid argument" and "invalid usage" are faults of the program.
_NCCL = (
    r"(nccl\w+ failed|NCCL async error|Error invoking NCCL|NCCL): "
    r"(unhandled (system|cuda) error|internal error|remote process exited)"
)
_OUT_OF_MEMORY = (
    r"OOM when allocating|Dst tensor is not initialized|failed to allocate memory"
    r"|Out of memory while trying to allocate"
)
_BUSY = r"CUDA_ERROR_OUT_OF_MEMORY|busy or unavailable|failed initializing StreamExecutor|no supported devices found"
_BUSY_ADVICE = "Another process may hold the GPU. See nvidia-smi."
_LOST_ADVICE = "The GPU's context is lost for this process. If it recurs, check the driver, the cooling and the power."
_GROWTH_ADVICE = "{0} found no memory to start in. Set TF_FORCE_GPU_ALLOW_GROWTH=true, and check that {0} fits CUDA."


def _row(name: str, verdict: Verdict, advice: str, pattern: str, **conditions: Any) -> Rule:
    usual: Any = {"phases": (Phase.CREATE, Phase.STEP, Phase.EXIT), "unless": QUOTING_TYPES}
    return Rule(name, verdict, advice, pattern=pattern, **dict(usual, **conditions))


# fmt: off
GPU_RULES = (
    # The installation.
    _row("driver_mismatch", Verdict.STOP,
         "The NVIDIA driver does not fit this build of TensorFlow. Update the driver, or install the build for its "
         "CUDA version.",
         r"driver version is insufficient|CUDA_ERROR_(SYSTEM_DRIVER_MISMATCH|COMPAT_NOT_SUPPORTED)"
         r"|does not match DSO version|no kernel image is available"),
    _row("cudnn_mismatch", Verdict.STOP, "Install the version of cuDNN that this build of TensorFlow was made for.",
         r"Loaded runtime CuDNN library", phases=_EXIT),

    # The driver. After one of these, every later call fails too, each in its own words.
    _row("gpu_fault", Verdict.RESTART, _LOST_ADVICE,
         r"CUDA_ERROR_(LAUNCH_FAILED|LAUNCH_TIMEOUT|ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|MISALIGNED_ADDRESS"
         r"|ECC_UNCORRECTABLE|UNKNOWN)|unspecified launch failure|the launch timed out and was terminated"
         r"|(an illegal (memory access|instruction) was|uncorrectable (ECC|NVLink) error) (encountered|detected)"),

    # Memory.
    _row("out_of_memory_at_start", Verdict.STOP,
         "The model does not fit in memory. Lower the batch size or the input size.", _OUT_OF_MEMORY, progressed=False),
    _row("out_of_memory", Verdict.RESTART,
         "Memory ran out after steps that fitted. Look for an unusually large example, or for another process.",
         _OUT_OF_MEMORY),

    # A library that did not start, mostly because TensorFlow had taken all the memory.
    _row("cudnn_start_with_growth", Verdict.STOP,
         "cuDNN does not start with memory growth either. Check that cuDNN is installed and fits CUDA, and that no "
         "other process holds the GPU.", _CUDNN_START, phases=_EXIT, types=("MemoryGrowth",)),
    _row("cublas_start_with_growth", Verdict.STOP,
         "cuBLAS does not start with memory growth either. Check that this CUDA version supports the card, and that "
         "no other process holds the GPU.", _CUBLAS_START, phases=_EXIT, types=("MemoryGrowth",)),
    _row("cudnn_start", Verdict.RESTART, _GROWTH_ADVICE.format("cuDNN"), _CUDNN_START, wants_memory_growth=True),
    _row("cublas_start", Verdict.RESTART, _GROWTH_ADVICE.format("cuBLAS"), _CUBLAS_START, wants_memory_growth=True),

    # A GPU that refuses a context. TensorFlow remembers the first two refusals, and hangs or fails at a second try.
    _row("gpu_busy", Verdict.RESTART, _BUSY_ADVICE, r"Bad StatusOr access: .*({})".format(_BUSY), phases=_START),
    _row("gpu_busy", Verdict.RESTART, _BUSY_ADVICE,
         r"(?m)^(device CUDA:\d+ not supported by XLA service|Invalid device ordinal value \(\d+\))",
         phases=_START, unless=()),
    _row("gpu_busy", Verdict.RETRY, _BUSY_ADVICE, _BUSY + r"|Failed to create session|out of memory",
         phases=(Phase.CREATE,), types=("InternalError", "UnknownError", "ResourceExhaustedError")),
    _row("gpu_busy", Verdict.RESTART, _BUSY_ADVICE, _BUSY + r"|not supported by XLA service", phases=_EXIT),

    # Symptoms, where no cause is to be seen.
    _row("gpu_fault", Verdict.RESTART, _LOST_ADVICE, r"cuDNN launch failure|GPU sync failed"),
    _row("gpu_fault", Verdict.RESTART, _LOST_ADVICE, _DNN_LAUNCH, progressed=True),
    _row("cudnn_no_algorithm", Verdict.STOP,
         "cuDNN has no working algorithm with memory growth either. Lower the batch size, and check that cuDNN "
         "supports the card.", _NO_ALGORITHM, phases=_EXIT, types=("MemoryGrowth",), unless=(), progressed=False),
    _row("cudnn_no_algorithm", Verdict.RESTART, "cuDNN could run no algorithm, which mostly means too little memory.",
         _NO_ALGORITHM, types=("NotFoundError", "RestartRequiredError"), unless=(), wants_memory_growth=True),
    _row("nccl_fault", Verdict.RESTART, "Check the other ranks and the network. NCCL_DEBUG=WARN has NCCL say more.",
         _NCCL),
    _row("gpu_fault", Verdict.RESTART, _LOST_ADVICE, _BLAS_LAUNCH, progressed=True),
    _row("blas_launch", Verdict.STOP,
         "cuBLAS could not run. Check that no other process holds the GPU, and that this CUDA version supports the "
         "card.", _BLAS_LAUNCH),
)
# fmt: on
