"""Which error of the operating system is behind an exception, by its number and not by its words.

The words may be in any language, and a path or a field of the data may read like them.
"""

import errno
import os
import re
from typing import FrozenSet, Optional

#: The type that TensorFlow gives to each number. No op that quotes its input raises one of these.
_OP_ERRORS = {
    "UnknownError": "EIO",
    "FailedPreconditionError": "EISDIR ENOTDIR ENOTCONN EBUSY",
    "ResourceExhaustedError": "ENOSPC EDQUOT EMFILE ENFILE",
    "OutOfRangeError": "EFBIG",
    "AbortedError": "ESTALE",
    "UnavailableError": "EAGAIN ECONNREFUSED ECONNRESET",
    "DeadlineExceededError": "ETIMEDOUT",
}
_WIN32 = {
    2: "ENOENT",
    3: "ENOENT",
    4: "EMFILE",
    5: "ERROR_ACCESS_DENIED",
    32: "ERROR_SHARING_VIOLATION",
    33: "ERROR_SHARING_VIOLATION",
    39: "ENOSPC",
    59: "ECONNRESET",
    64: "ECONNRESET",
    112: "ENOSPC",
    121: "ETIMEDOUT",
    1117: "EIO",
}
#: TensorFlow hands a Win32 code to ``strerror``, as if it were an ``errno``. These are the words that come of it.
_MISREAD_WIN32 = {
    "No such file or directory": 2,
    "No such process": 3,
    "Interrupted function call": 4,
    "Input/output error": 5,
    "Broken pipe": 32,
    "Domain error": 33,
    "No locks available": 39,
    "operation in progress": 112,
}
#: What stands before those words: the system's own message, which ends its line.
_WIN32_ENDING = re.compile(r"(?:\r\n|\\r\n|\\r\\n); ([^;\n]+)\Z")


def name_of(error: BaseException, types: FrozenSet[str], message: str) -> Optional[str]:
    """A name as in ``errno``, or that of a Win32 code that has no such name."""
    if isinstance(error, OSError):
        return _WIN32.get(getattr(error, "winerror", None) or 0) or errno.errorcode.get(error.errno or 0)
    if "OpError" not in types or "InvalidArgumentError" in types:
        return None
    from_windows = _WIN32_ENDING.search(message)
    if from_windows:
        return _WIN32.get(_MISREAD_WIN32.get(from_windows.group(1), 0))
    from_py_func = re.match(r"\w+Error: \[Errno (\d+)\]", message) if "UnknownError" in types else None
    if from_py_func:
        return errno.errorcode.get(int(from_py_func.group(1)))
    for name in " ".join(_OP_ERRORS.get(kind, "") for kind in types).split():
        if hasattr(errno, name) and message.endswith(os.strerror(getattr(errno, name))):
            return name
    return None
