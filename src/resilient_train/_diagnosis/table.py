"""The diagnosis table. The first row that matches wins, so the particular rows come before the general ones."""

from resilient_train._diagnosis.rules import Phase, Rule, Verdict

_SESSION = (Phase.CREATE, Phase.STEP)
_DEVICE = _SESSION + (Phase.EXIT,)
_INPUT = (Phase.EXAMPLE, Phase.READ)
_TRANSIENT_TYPES = ("AbortedError", "UnavailableError", "DeadlineExceededError", "ConnectionError", "TimeoutError")
_TRANSIENT_IO = (
    r"Input/output error|Stale (NFS )?file handle|Resource temporarily unavailable|Connection (reset|timed out|refused)"
    r"|Transport endpoint is not connected|Too many open files|[Cc]url(Code| returned error)|Unable to connect to endpoint"
    r"|Please reduce your request rate|Read less bytes than requested"
)
_OUT_OF_MEMORY = r"OOM when allocating"
_STORAGE_ADVICE = "Check the disk, the mount or the connection to the storage."

# fmt: off
RULES = (
    Rule("stopped", Verdict.STOP, types=("ResilientTrainError", "KeyboardInterrupt", "SystemExit")),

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
    Rule("cudnn_start", Verdict.RESTART,
         "cuDNN found no memory to start in. Set TF_FORCE_GPU_ALLOW_GROWTH=true, and check that cuDNN fits CUDA.",
         phases=_DEVICE, pattern=r"CUDNN_STATUS_(INTERNAL_ERROR|ALLOC_FAILED)|cuDNN failed to initialize"),
    Rule("gpu_fault", Verdict.RESTART,
         "The GPU's context is lost for this process. If it recurs, check the driver, the cooling and the power.",
         phases=_DEVICE,
         pattern=r"CUDA_ERROR_(LAUNCH_FAILED|LAUNCH_TIMEOUT|ILLEGAL_ADDRESS|ECC_UNCORRECTABLE|UNKNOWN)"
                 r"|unspecified launch failure"),
    Rule("out_of_memory_at_start", Verdict.STOP,
         "The model does not fit in memory. Lower the batch size or the input size.",
         phases=_SESSION, pattern=_OUT_OF_MEMORY, progressed=False),
    Rule("out_of_memory", Verdict.RESTART,
         "Memory ran out after steps that fitted. Look for an unusually large example, or for another process.",
         phases=_SESSION, pattern=_OUT_OF_MEMORY),
    Rule("gpu_busy", Verdict.RETRY, "Another process may hold the GPU. See nvidia-smi.",
         phases=(Phase.CREATE,), types=("InternalError", "UnknownError", "ResourceExhaustedError"),
         pattern=r"Failed to create session|CUDA_ERROR_OUT_OF_MEMORY|out of memory|busy or unavailable"
                 r"|failed initializing StreamExecutor"),

    # Faults that pass by themselves.
    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=_INPUT, types=_TRANSIENT_TYPES),
    Rule("unavailable", Verdict.RETRY, "Check that every task of the cluster is up, and that the storage is reachable.",
         phases=_SESSION, types=_TRANSIENT_TYPES[:2]),
    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=_INPUT + (Phase.CREATE,), types=("OpError", "OSError"),
         pattern=_TRANSIENT_IO),

    # One example.
    Rule("py_func_result", Verdict.STOP, "Make the py_func return the number and types of values that it declares.",
         phases=(Phase.EXAMPLE,), pattern=r"pyfunc_\d+ (is \w+, but expects|returns \d+ values)|Unsupported object type"),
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
    Rule("non_finite", Verdict.ROLL_BACK,
         "Lower the learning rate, clip the gradients, and look for a log or a division of zero.",
         phases=(Phase.STEP,), types=("NanLossDuringTrainingError",)),
    Rule("unbatchable", Verdict.STOP,
         "Examples of different shapes met in a batch. Resize them, or reject the odd ones with "
         "guard_input_fn(validate=...).", phases=(Phase.STEP,), pattern=r"Cannot (batch tensors|add tensor to the batch)"),

    Rule("unknown", Verdict.STOP),
)
# fmt: on
