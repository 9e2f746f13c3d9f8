"""The diagnosis table. The first row that matches wins, so the particular rows come before the general ones.

A row for an example goes by types. Where it needs words too, they are those with which an op begins its message, and
the type is the one that this op raises. So nothing that a message quotes from the data can change a verdict.
"""

import signal

from resilient_train._diagnosis.gpu_table import GPU_RULES
from resilient_train._diagnosis.rules import QUOTING_TYPES, Phase, Rule, Verdict

_SESSION = (Phase.CREATE, Phase.STEP)
_INPUT = (Phase.EXAMPLE, Phase.READ)
_EXAMPLE = (Phase.EXAMPLE,)
_SAVE = (Phase.SAVE,)
_TRANSIENT_TYPES = ("AbortedError", "UnavailableError", "DeadlineExceededError", "ConnectionError", "TimeoutError")
_TRANSIENT_CODES = ("EIO", "ESTALE", "EAGAIN", "ENOTCONN", "EMFILE", "ENFILE", "ECONNRESET", "ECONNREFUSED",
                    "ETIMEDOUT")  # fmt: skip
#: For file systems that give no number, and only where no example is at hand to be quoted.
_TRANSIENT_WORDS = (
    r"Input/output error|Stale (NFS )?file handle|Connection (reset|timed out|refused)|[Cc]url(Code| returned error)"
    r"|Unable to connect to endpoint|Please reduce your request rate"
)
_DISK_FULL_ADVICE = "Free some space on the disk that holds the model directory, or raise its limit."
_LOCKED_ADVICE = "Another program holds the file open. Keep virus scanners and sync clients out of its directory."
#: A failed S3 request is an UnknownError of the form "name: message". Without a reply from the server it has no name.
_S3_REFUSAL = r"\A(AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|NoSuchBucket|AllAccessDisabled): "
_S3_FAILURE = (
    r"\A(|InternalError|InternalFailure|ServiceUnavailable|SlowDown|Throttling\w*|RequestTimeout\w*"
    r"|OperationAborted|NetworkConnection): |\A([Cc]url(Code| returned error)|Unable to connect to endpoint)"
)
#: When HDFS cannot connect, TensorFlow raises a NotFoundError with the system's words and no path. libhdfs gives the
#: number 255 to each Java exception that has none of its own, as when a data node is lost.
HDFS_NO_CONNECTION = r"\A(Connection (refused|reset by peer|timed out)|No route to host|Unknown error:? 255)(\n|\Z)"
_HDFS_FAILURE = r"\A(hdfs|viewfs|har)://.*; Unknown error:? 255(\n|\Z)"
#: How GCS, and S3 from TensorFlow 2.2 on, end their own retries. It is an AbortedError, but no session is lost.
_RETRIES_RAN_OUT = r"\AAll \d+ retry attempts failed"
_PROGRAM_ADVICE = "This is a fault in the program, so no example is skipped."
DIVERGENCE_ADVICE = (
    "If the data holds no NaN, lower the learning rate, clip the gradients, and look for a log or a division of zero."
)
_STORAGE_ADVICE = "Check the disk, the mount or the connection to the storage."
_EXIT = (Phase.EXIT,)
_HOST_MEMORY_ADVICE = "Lower the batch size, the shuffle buffer or the queue sizes, or give the job more memory."
_CPU_ADVICE = "This build of TensorFlow uses instructions that the processor lacks. Install a build for this processor."
_CRASH_ADVICE = "If it recurs at the same place, check the driver, and the data with resilient-train check."

# Exit statuses: minus the number of a signal, what a shell makes of that, and the codes of Windows.
_ASKED_TO_END = (-1, -2, -3, -15, 130, 143, 0xC000013A)
_KILLED = (-9,)
_ILLEGAL_INSTRUCTION = (-4, 0xC000001D)
_NO_MEMORY = (0xC0000017,)
_UNREADABLE_PAGE = (0xC0000006,)
_CRASHED = (-6, -8, -11, -getattr(signal, "SIGBUS", 11), 0xC0000005, 0xC0000094, 0xC00000FD, 0xC0000374, 0xC0000409,
            0xE06D7363) + _NO_MEMORY  # fmt: skip

# fmt: off
RULES = (
    Rule("non_finite", Verdict.ROLL_BACK, DIVERGENCE_ADVICE, phases=_SESSION,
         types=("NonFiniteError", "NanLossDuringTrainingError")),
    Rule("evaluator_checkpoint", Verdict.RESTART, "The chief may replace that checkpoint. See its log if this lasts.",
         phases=_EXIT, types=("EvaluatorCheckpoint",)),
    Rule("stopped", Verdict.STOP, types=("ResilientTrainError", "KeyboardInterrupt", "SystemExit")),

    # A process that was ended from outside. Whatever it last wrote is not the cause.
    Rule("asked_to_end", Verdict.STOP, phases=_EXIT, exit_statuses=_ASKED_TO_END),
    Rule("rank_lost", Verdict.RESTART, "Another rank has ended without a report. Check its machine.",
         phases=_EXIT, types=("RankLost",)),
    Rule("ranks_disagree", Verdict.STOP,
         "Another rank had finished while this one was in a step. Give all ranks the same number of steps.",
         phases=_EXIT, types=("RankFinished",)),
    Rule("hang", Verdict.RESTART,
         "See the stacks for where it stood. If it was only slow, raise Policy.hang_timeout_secs.",
         phases=_EXIT, types=("Hang",)),
    Rule("killed_at_start", Verdict.STOP,
         "Before the first step, that usually means that the job does not fit in memory. " + _HOST_MEMORY_ADVICE,
         phases=_EXIT, exit_statuses=_KILLED, progressed=False),
    Rule("killed", Verdict.RESTART, "If nobody killed it, memory ran out: see dmesg, or the scheduler's log.",
         phases=_EXIT, exit_statuses=_KILLED),

    # Saves. These come first, since a full disk is a ResourceExhaustedError just as a full GPU is.
    Rule("disk_full", Verdict.RETRY, _DISK_FULL_ADVICE, phases=_SAVE, types=("ENOSPC", "EDQUOT", "EFBIG")),
    Rule("disk_full", Verdict.RETRY, _DISK_FULL_ADVICE, phases=_SAVE, pattern=r"No space left|not enough space"),
    Rule("file_locked", Verdict.RETRY, _LOCKED_ADVICE, phases=_SAVE, types=("ERROR_ACCESS_DENIED",)),
    Rule("file_locked", Verdict.RETRY, _LOCKED_ADVICE, phases=_SAVE,
         pattern=r"Failed to rename|Access is denied|being used by another process"),
    Rule("file_locked", Verdict.RETRY, _LOCKED_ADVICE, phases=_SAVE + _INPUT + (Phase.CREATE,),
         types=("ERROR_SHARING_VIOLATION",)),
    Rule("no_permission", Verdict.STOP, "Check the permissions and credentials.", phases=_SAVE + _INPUT,
         types=("UnknownError", "ConnectionError"), pattern=_S3_REFUSAL),
    Rule("save_interrupted", Verdict.RETRY, _STORAGE_ADVICE, phases=_SAVE, types=_TRANSIENT_CODES),
    Rule("save_interrupted", Verdict.RETRY, _STORAGE_ADVICE, phases=_SAVE, types=("UnknownError",),
         pattern=_S3_FAILURE),
    Rule("save_interrupted", Verdict.RETRY, _STORAGE_ADVICE, phases=_SAVE,
         pattern=_RETRIES_RAN_OUT + "|" + _TRANSIENT_WORDS),
    Rule("save_interrupted", Verdict.RETRY, _STORAGE_ADVICE, phases=_SAVE, types=("NotFoundError",),
         pattern=r"\AObject s3://.* does not exist"),  # What a failed HEAD request says of a file just written.

    *GPU_RULES,

    # Horovod. The rank that left knows why.
    Rule("rank_lost", Verdict.RESTART, "Another rank has ended. Its own output says why.", phases=_SESSION + _EXIT,
         types=("UnknownError", "FailedPreconditionError", "HorovodInternalError", "RestartRequiredError"),
         pattern=r"Horovod has been shut down|gloo/transport/"),

    # The death of a process, where no row above knows its final stderr.
    Rule("gpu_lost", Verdict.RESTART,
         "Check the driver with nvidia-smi. To go on without a GPU, start the run anew.",
         phases=_EXIT, types=("RestartRequiredError",), pattern=r"An earlier launch had a GPU"),
    Rule("session_lost", Verdict.RESTART, "Check that every task of the cluster is up.", phases=_EXIT,
         types=_TRANSIENT_TYPES[:2], progressed=True),
    Rule("restart_required", Verdict.RESTART, phases=_EXIT, types=("RestartRequiredError",)),
    Rule("cpu_mismatch", Verdict.STOP, _CPU_ADVICE, phases=_EXIT, exit_statuses=_ILLEGAL_INSTRUCTION),
    Rule("cpu_mismatch", Verdict.STOP, _CPU_ADVICE, phases=_EXIT, pattern=r"aren't available on your machine"),
    Rule("host_memory_at_start", Verdict.STOP, _HOST_MEMORY_ADVICE, phases=_EXIT, pattern=r"std::bad_alloc",
         progressed=False),
    Rule("host_memory_at_start", Verdict.STOP, _HOST_MEMORY_ADVICE, phases=_EXIT, exit_statuses=_NO_MEMORY,
         progressed=False),
    Rule("storage", Verdict.RESTART, _STORAGE_ADVICE, phases=_EXIT, exit_statuses=_UNREADABLE_PAGE),
    Rule("crash", Verdict.RESTART, _CRASH_ADVICE, phases=_EXIT, exit_statuses=_CRASHED),
    Rule("crash", Verdict.RESTART, _CRASH_ADVICE, phases=_EXIT, exit_statuses=(3,),  # abort() on Windows.
         pattern=r"Fatal Python error: Aborted"),

    # Faults that pass by themselves.
    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=_INPUT, types=_TRANSIENT_TYPES),
    Rule("unavailable", Verdict.RETRY, "Check that every task of the cluster is up, and that the storage is reachable.",
         phases=_SESSION, types=_TRANSIENT_TYPES[:2]),
    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=_INPUT + (Phase.CREATE,), types=_TRANSIENT_CODES),
    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=_INPUT + (Phase.CREATE,), types=("UnknownError",),
         pattern=_S3_FAILURE),
    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=_SAVE + _INPUT + (Phase.CREATE,), types=("NotFoundError",),
         pattern=HDFS_NO_CONNECTION),
    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=_SAVE + _INPUT + (Phase.CREATE,), types=("UnknownError",),
         pattern=_HDFS_FAILURE),
    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=(Phase.READ, Phase.CREATE), types=("OpError", "OSError"),
         pattern=_TRANSIENT_WORDS, unless=QUOTING_TYPES + ("FileNotFoundError", "ERROR_ACCESS_DENIED")),
    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=_EXAMPLE, types=("OSError",),
         pattern=r"\A({})".format(_TRANSIENT_WORDS)),
    Rule("storage", Verdict.RETRY, _STORAGE_ADVICE, phases=_EXAMPLE, types=("OutOfRangeError",),
         pattern=r"\ARead (less|fewer) bytes than requested"),

    # One example. A reader such as cv2.imread gives None for a file that it cannot read.
    Rule("bad_example", Verdict.SKIP, phases=_EXAMPLE, types=("AttributeError", "TypeError"),
         pattern=r"\A('NoneType' object |unsupported operand type.*'NoneType'|(int|float)\(\) argument .* 'NoneType')"),
    Rule("bad_example", Verdict.SKIP, phases=_EXAMPLE, types=("OpError",),
         pattern=r"\AUnsupported object type NoneType"),
    Rule("py_func_result", Verdict.STOP, "Make the py_func return the number and types of values that it declares.",
         phases=_EXAMPLE, types=("OpError",),
         pattern=r"\A(\d+-th value returned by pyfunc_\d+ is|pyfunc_\d+ returns \d+ values|Unsupported object type)"),
    Rule("program_error", Verdict.STOP, _PROGRAM_ADVICE, phases=_EXAMPLE, types=("InvalidArgumentError",),
         pattern=r"\A(You must feed a value for placeholder|No OpKernel was registered|Cannot assign a device)"),
    Rule("program_error", Verdict.STOP, _PROGRAM_ADVICE, phases=_EXAMPLE, types=("NotFoundError",),
         pattern=r"\A(Error while reading resource variable|(Resource|Container) \S+ does not exist"
                 r"|No registered '|Op type not registered|Function \S+ is not defined)"),
    Rule("no_permission", Verdict.STOP, "Check the permissions and credentials.", phases=_INPUT,
         types=("PermissionError", "PermissionDeniedError", "UnauthenticatedError", "ERROR_ACCESS_DENIED")),
    Rule("bad_example", Verdict.SKIP, phases=_EXAMPLE,
         types=("InvalidArgumentError", "DataLossError", "NotFoundError", "OutOfRangeError", "ValueError", "OSError",
                "EOFError", "struct.error", "zlib.error", "cv2.error", "DecodeError", "UnpicklingError",
                "DecompressionBombError", "EISDIR", "ENOTDIR", "ENOENT")),
    Rule("bad_example", Verdict.SKIP, phases=_EXAMPLE, types=("SyntaxError",), pattern=r"\Abroken PNG file"),  # Pillow.
    Rule("bad_example", Verdict.SKIP, phases=_EXAMPLE, types=("InternalError",), pattern=r"\AInvalid PNG"),
    Rule("bad_example", Verdict.SKIP, phases=_EXAMPLE, types=("OverflowError",)),
    Rule("program_error", Verdict.STOP, _PROGRAM_ADVICE, phases=_EXAMPLE,
         types=("FailedPreconditionError", "UnimplementedError")),
    Rule("not_a_data_error", Verdict.STOP,
         "This looks like a fault in the code, so the example is not skipped. If it does mean bad data, raise "
         "ValueError instead.", phases=_EXAMPLE),
    Rule("unreadable", Verdict.STOP, "Check the path.", phases=(Phase.READ,)),

    # The model.
    Rule("non_finite", Verdict.ROLL_BACK, DIVERGENCE_ADVICE, phases=(Phase.STEP,), types=("InvalidArgumentError",),
         pattern=r"(?m)(^|\s): Tensor had [-+ ,\w]*(NaN|Inf)[-+ ,\w]* values|\A(Nan|Infinity) in summary histogram"),
    Rule("unbatchable", Verdict.STOP,
         "Examples of different shapes met in a batch. Resize or pad them.", phases=(Phase.STEP,),
         pattern=r"\ACannot (batch tensors|add tensor to the batch)"),

    Rule("unknown", Verdict.STOP),
)
# fmt: on
