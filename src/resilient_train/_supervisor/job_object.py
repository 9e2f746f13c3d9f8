"""Windows' way to end a process with all that it has started. Elsewhere the reaper does that."""

import ctypes
import subprocess
import sys
from typing import Any, List

_CREATE_SUSPENDED = 0x4
_EXTENDED_LIMIT_INFORMATION = 9
#: A process may still leave the job on purpose, as a daemon leaves its session.
_BREAKAWAY_OK, _KILL_ON_JOB_CLOSE = 0x800, 0x2000
_KILLED = 1


class _BasicLimits(ctypes.Structure):
    _fields_ = [
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", ctypes.c_uint32),
        ("working_set", ctypes.c_size_t * 2),
        ("process_limit", ctypes.c_uint32),
        ("affinity", ctypes.c_size_t),
        ("priorities", ctypes.c_uint32 * 2),
    ]


class _ExtendedLimits(ctypes.Structure):
    _fields_ = [("basic", _BasicLimits), ("io_counters", ctypes.c_uint64 * 6), ("memory", ctypes.c_size_t * 4)]


class JobObject:
    """Its processes also end when this process does, however that ends."""

    def __init__(self) -> None:
        self._handle = ctypes.c_void_p()
        if sys.platform == "win32":
            self._kernel, self._native = ctypes.WinDLL("kernel32"), ctypes.WinDLL("ntdll")
            self._kernel.CreateJobObjectW.restype = ctypes.c_void_p
            self._handle.value = self._kernel.CreateJobObjectW(None, None)
            self._set_flags(_BREAKAWAY_OK | _KILL_ON_JOB_CLOSE)

    def start(self, command: List[str], **options: Any) -> "subprocess.Popen[bytes]":
        """``Popen``. The process runs only once it is in the job: a virtual environment's starts another at once."""
        if sys.platform == "win32":
            process = subprocess.Popen(command, creationflags=_CREATE_SUSPENDED, **options)
            handle = ctypes.c_void_p(vars(process)["_handle"])
            self._kernel.AssignProcessToJobObject(self._handle, handle)  # Windows 7 refuses inside another job.
            self._native.NtResumeProcess(handle)
            return process
        return subprocess.Popen(command, **options)

    def close(self, ends_processes: bool) -> None:
        if sys.platform == "win32":
            if ends_processes:
                self._kernel.TerminateJobObject(self._handle, _KILLED)
            self._set_flags(_BREAKAWAY_OK)
            self._kernel.CloseHandle(self._handle)

    def _set_flags(self, flags: int) -> None:
        if sys.platform == "win32":
            limits = _ExtendedLimits(_BasicLimits(flags=flags))
            self._kernel.SetInformationJobObject(
                self._handle, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
            )
