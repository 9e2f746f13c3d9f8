"""The diagnosis table. The first row that matches wins, so the particular rows come before the general ones."""

import signal

from resilient_train._diagnosis.rules import Phase, Rule, Verdict

_SESSION = (Phase.CREATE, Phase.STEP)
_DEVICE = _SESSION + (Phase.EXIT,)
_INPUT = (Phase.EXAMPLE, Phase.READ)
_TRANSIENT_TYPES = ("AbortedError", "UnavailableError", "DeadlineExceededError", "ConnectionError", "TimeoutError")
_TRANSIENT_IO = (
    r"Input/output error|Stale (NFS )?file handle|Resource temporarily unavailable|Connection (reset|timed out|refused)"
    r"|Transport endpoint is not connected|Too many open files|[Cc]url(Code| returned error)"
    r"|Unable to connect to endpoint|Please reduce your request rate"
)
_OUT_OF_MEMORY = r"OOM when allocating"
_DIVERGENCE_ADVICE = "Lower the learning rate, clip the gradients, and look for a log or a division of zero."
_STORAGE_ADVICE = "Check the disk, the mount or the connection to the storage."
_CUDNN_START = r"CUDNN_STATUS_(INTERNAL_ERROR|ALLOC_FAILED)|cuDNN failed to initialize"
_EXIT = (Phase.EXIT,)
_HOST_MEMORY_ADVICE = "Lower the batch size, the shuffle buffer or the queue sizes, or give the job more memory."
_CPU_ADVICE = "This build of TensorFlow uses instructions that the processor lacks. Install a build for this processor."
_CRASH_ADVICE = "If it recurs at the same place, check the driver, and the data with resilient-train check."

# Exit statuses: minus the number of a signal, what a shell makes of that, and the codes of Windows.
_ASKED_TO_END = (-1, -2, -3, -15, 130, 143, 0xC000013A)
_KILLED = (-9,)
_ILLEGAL_INSTRUCTION = (-4, 0xC000001D)
_CRASHED = (-6, -8, -11, -getattr(signal, "SIGBUS", 11), 0xC0000005, 0xC00000FD, 0xC0000374, 0xC0000409)

# fmt: off
RULES = (
    Rule("non_finite", Verdict.ROLL_BACK, _DIVERGENCE_ADVICE, phases=_SESSION,
         types=("NonFiniteError", "NanLossDuringTrainingError")),
    Rule("evaluator_checkpoint", Verdict.RESTART, "The chief may replace that checkpoint. See its log if this lasts.",
         phases=_EXIT, types=("EvaluatorCheckpoint",)),
    Rule("stopped", Verdict.STOP, types=("ResilientTrainError", "KeyboardInterrupt", "SystemExit")),

    # A process that was ended from outside. Whatever it last wrote is not the cause.
    Rule("asked_to_end", Verdict.STOP, phases=_EXIT, exit_statuses=_ASKED_TO_END),
    Rule("hang", Verdict.RESTART,
         "See the stacks for where it stood. If it was only slow, raise Policy.hang_timeout_secs.",
         phases=_EXIT, types=("Hang",)),
    Rule("killed_at_start", Verdict.STOP,
         "Before the first step, that usually means that the job does not fit in memory. " + _HOST_MEMORY_ADVICE,
         phases=_EXIT, exit_statuses=_KILLED, progressed=False),
    Rule("killed", Verdict.RESTART, "If nobody killed it, memory ran out: see dmesg, or the scheduler's log.",
         phases=_EXIT, exit_statuses=_KILLED),

    # Saves. These come first, since a full disk is a ResourceExhaustedError just as a full GPU is.
    Rule("disk_full", Verdict.RETRY, "Free some space on the disk that holds the model directory, or raise its limit.",
         phases=(Phase.SAVE,), pattern=r"No space left|not enough space|Disk quota exceeded|File too large"),
    Rule("file_locked", Verdict.RETRY,
         "Another program holds the file open. Keep virus scanners and sync clients out of the model directory.",
         phases=(Phase.SAVE,), pattern=r"Failed to rename|Access is denied|being used by another process"),
    Rule("save_interrupted", Verdict.RETRY, _STORAGE_ADVICE, phases=(Phase.SAVE,), pattern=_TRANSIENT_IO),

    # GPUs.
    Rule("driver_mismatch", Verdict.STOP,
         "The NVIDIA driver does not fit this build of TensorFlow. Update the driver, or install the build for its "
         "CUDA version.", phases=_DEVICE,
         pattern=r"driver version is insufficient|CUDA_ERROR_(SYSTEM_DRIVER_MISMATCH|COMPAT_NOT_SUPPORTED)"
                 r"|does not match DSO version|no kernel image is available"),
    Rule("blas_launch", Verdict.STOP,
         "cuBLAS could not run. Check that no other process holds the GPU, and that this CUDA version supports the "
         "card.", phases=_DEVICE, pattern=r"Blas \w*GEMM\w* launch failed"),
    Rule("cudnn_mismatch", Verdict.STOP, "Install the version of cuDNN that this build of TensorFlow was made for.",
         phases=_EXIT, pattern=r"Loaded runtime CuDNN library"),
    Rule("cudnn_start_with_growth", Verdict.STOP,
         "cuDNN does not start with memory growth either. Check that cuDNN fits CUDA, and that no other process "
         "holds the GPU.", phases=_EXIT, types=("MemoryGrowth",), pattern=_CUDNN_START),
    Rule("cudnn_start", Verdict.RESTART,
         "cuDNN found no memory to start in. Set TF_FORCE_GPU_ALLOW_GROWTH=true, and check that cuDNN fits CUDA.",
         phases=_DEVICE, pattern=_CUDNN_START),
    Rule("gpu_fault", Verdict.RESTART,
         "The GPU's context is lost for this process. If it recurs, check the driver, the cooling and the power.",
         phases=_DEVICE,
         pattern=r"CUDA_ERROR_(LAUNCH_FAILED|LAUNCH_TIMEOUT|ILLEGAL_ADDRESS|ECC_UNCORRECTABLE|UNKNOWN)"
                 r"|unspecified launch failure"),
    Rule("out_of_memory_at_start", Verdict.STOP,
         "The model does not fit in memory. Lower the batch size or the input size.",
         phases=_DEVICE, pattern=_OUT_OF_MEMORY, progressed=False),
    Rule("out_of_memory", Verdict.RESTART,
         "Memory ran out after steps that fitted. Look for an unusually large example, or for another process.",
         phases=_DEVICE, pattern=_OUT_OF_MEMORY),
    Rule("gpu_busy", Verdict.RETRY, "Another process may hold the GPU. See nvidia-smi.",
         phases=(Phase.CREATE,), types=("InternalError", "UnknownError", "ResourceExhaustedError"),
         pattern=r"Failed to create session|CUDA_ERROR_OUT_OF_MEMORY|out of memory|busy or unavailable"
                 r"|failed initializing StreamExecutor"),

    # The death of a process, where no row above knows its final stderr.
    Rule("gpu_busy", Verdict.RESTART, "Another process may hold the GPU. See nvidia-smi.", phases=_EXIT,
         pattern=r"CUDA_ERROR_OUT_OF_MEMORY|busy or unavailable|failed initializing StreamExecutor"),
    Rule("gpu_lost", Verdict.RESTART,
         "Check the driver with nvidia-smi. To go on without a GPU, start the run anew.",
         phases=_EXIT, types=("RestartRequiredError",), pattern=r"An earlier launch had a GPU"),
    Rule("restart_required", Verdict.RESTART, phases=_EXIT, types=("RestartRequiredError",)),
    Rule("cpu_mismatch", Verdict.STOP, _CPU_ADVICE, phases=_EXIT, exit_statuses=_ILLEGAL_INSTRUCTION),
    Rule("cpu_mismatch", Verdict.STOP, _CPU_ADVICE, phases=_EXIT, pattern=r"aren't available on your machine"),
    Rule("host_memory_at_start", Verdict.STOP, _HOST_MEMORY_ADVICE, phases=_EXIT, pattern=r"std::bad_alloc",
         progressed=False),
    Rule("crash", Verdict.RESTART, _CRASH_ADVICE, phases=_EXIT, exit_statuses=_CRASHED),
    Rule("crash", Verdict.RESTART, _CRASH_ADVICE, phases=_EXIT, exit_statuses=(3,),  # abort() on Windows.
         pattern=r"Fatal Python error: Aborted"),

    # Faults that pass by themselves.
    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=_INPUT, types=_TRANSIENT_TYPES),
    Rule("unavailable", Verdict.RETRY, "Check that every task of the cluster is up, and that the storage is reachable.",
         phases=_SESSION, types=_TRANSIENT_TYPES[:2]),
    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=_INPUT + (Phase.CREATE,), types=("OpError", "OSError"),
         pattern=_TRANSIENT_IO),

    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=(Phase.EXAMPLE,), types=("OutOfRangeError",),
         pattern=r"Read less bytes than requested"),

    # One example.
    Rule("py_func_result", Verdict.STOP, "Make the py_func return the number and types of values that it declares.",
         phases=(Phase.EXAMPLE,),
         pattern=r"pyfunc_\d+ (is \w+, but expects|returns \d+ values)|Unsupported object type"),
    Rule("no_permission", Verdict.STOP, "Check the permissions and credentials.", phases=_INPUT,
         types=("PermissionError", "PermissionDeniedError", "UnauthenticatedError")),
    Rule("bad_example", Verdict.SKIP, phases=(Phase.EXAMPLE,),
         types=("InvalidArgumentError", "DataLossError", "NotFoundError", "OutOfRangeError", "ValueError", "OSError",
                "EOFError", "struct.error", "zlib.error", "cv2.error", "DecodeError", "UnpicklingError",
                "DecompressionBombError")),
    Rule("bad_example", Verdict.SKIP, phases=(Phase.EXAMPLE,),
         pattern=r"Is a directory|broken PNG file|Unsupported cast|Overflow|too large for int|Invalid PNG"),
    Rule("not_a_data_error", Verdict.STOP,
         "This looks like a fault in the code, so the example is not skipped. If it does mean bad data, raise "
         "ValueError instead.", phases=(Phase.EXAMPLE,)),
    Rule("unreadable", Verdict.STOP, "Check the path.", phases=(Phase.READ,)),

    # The model.
    Rule("non_finite", Verdict.ROLL_BACK, _DIVERGENCE_ADVICE, phases=(Phase.STEP,), types=("InvalidArgumentError",),
         pattern=r"Tensor had (NaN|Inf)|(Nan|Infinity) in summary histogram"),
    Rule("unbatchable", Verdict.STOP,
         "Examples of different shapes met in a batch. Resize them, or reject the odd ones with "
         "guard_input_fn(validate=...).", phases=(Phase.STEP,),
         pattern=r"Cannot (batch tensors|add tensor to the batch)"),

    Rule("unknown", Verdict.STOP),
)
# fmt: on
