"""Keeps two supervisors from taking one role in one model directory.

There are two locks. One in the temporary directory lasts for the whole run, also if the script clears the model
directory. One in the model directory is seen by other machines. That one is let go between launches, since an open
file keeps a script from clearing a directory on NFS. On Windows it always would, so there it is not taken.

The last ``filelock`` for Python 3.6 does not fit: it truncates the holder's note, and takes a mount without locks for a
lock that is held.
"""

import collections
import contextlib
import errno
import json
import os
import re
import socket
import sys
import tempfile
import time
from typing import Callable, Dict, List, Optional

from resilient_train._files import is_url
from resilient_train._ledger.events import DIRECTORY, content_key
from resilient_train._roles import Role
from resilient_train._supervisor.history import canonical
from resilient_train._supervisor.job import Job
from resilient_train._text import describe_error, printable

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        os.lseek(descriptor, 1 << 20, os.SEEK_SET)  # Past the note, which others have to read.
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        finally:
            os.lseek(descriptor, 0, os.SEEK_SET)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


class Held(Exception):
    """Another process holds the lock. The argument is its note."""


class FileLock:
    """Raises ``Held``, or ``OSError`` where no lock can be made."""

    def __init__(self, path: str, note: str) -> None:
        self._path = path
        while True:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
            try:
                _take(self._descriptor)
                if self._is_at_path():  # Or the last holder has just removed this file.
                    os.ftruncate(self._descriptor, 0)
                    os.write(self._descriptor, note.encode("utf-8", "replace"))
                    return
            except BaseException:
                os.close(self._descriptor)
                raise
            os.close(self._descriptor)

    def release(self) -> None:
        with contextlib.suppress(OSError):
            if sys.platform != "win32" and self._is_at_path():
                os.remove(self._path)
        os.close(self._descriptor)
        with contextlib.suppress(OSError):
            if sys.platform == "win32":  # It removes no file that is open, so none that another has taken since.
                os.remove(self._path)

    def _is_at_path(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._descriptor), os.stat(self._path))
        except FileNotFoundError:
            return False


def holder(path: str) -> Optional[str]:
    """The note of the process that holds a lock, if one does. Creates nothing."""
    try:
        with open(path, "r+b") as file:
            _take(file.fileno())
    except Held as held:
        return str(held)
    except (OSError, ValueError):
        pass
    return None


def _take(descriptor: int) -> None:
    try:
        _lock(descriptor)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            raise Held(os.read(descriptor, 1000).decode("utf-8", "replace")) from None
        raise


#: A sweep may go through more directories than a process may have open files.
_MAX_LOCKS = 64


class RoleLocks:
    def __init__(self, job: Job, warn: Callable[[str], None]) -> None:
        self._job = job
        self._warn = warn
        self._command = content_key(json.dumps([os.getcwd(), job.target, job.arguments]).encode())
        self._note = "process {} on {}\n{}".format(os.getpid(), socket.gethostname(), self._command)
        self._locks: Dict[str, FileLock] = collections.OrderedDict()
        self._inside: List[str] = []

    def find_conflict(self) -> Optional[str]:
        """The refusal that the script would meet, where that can be told before it runs and clears a directory."""
        expected = Role.expected()
        if expected is None:
            return None
        role = str(expected)
        given = [self._job.model_dir] if self._job.model_dir else []
        for name in given + [argument.rpartition("=")[2] for argument in self._job.arguments]:
            directory = canonical(name)
            for note in filter(None, map(holder, _paths(directory, role))):
                if note.endswith(self._command):
                    return _refusal(directory, role, note)
        return None

    def claim(self, directory: str, role: str, may_write: bool = True) -> Optional[str]:
        """Takes a role, or returns why not. Without ``may_write``, nothing is put into the directory."""
        for is_inside, path in enumerate(_paths(directory, role)[: 1 + may_write]):
            try:
                if path not in self._locks:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    self._locks[path] = self._lock(path)
                    self._inside += [path] * is_inside
            except Held as held:
                return _refusal(directory, role, str(held))
            except OSError as error:
                self._warn(
                    "Could not lock {}, so a second supervisor in this role may go unnoticed. {}".format(
                        printable(path), describe_error(error)
                    )
                )
        self._release(list(self._locks)[:-_MAX_LOCKS])
        return None

    def end_launch(self) -> None:
        self._release(self._inside)
        self._inside = []

    def close(self) -> None:
        self._release(list(self._locks))

    def _lock(self, path: str) -> FileLock:
        try:
            return FileLock(path, self._note)
        except Held:
            time.sleep(0.05)  # Another supervisor's ``find_conflict`` holds a lock for an instant.
            return FileLock(path, self._note)

    def _release(self, paths: List[str]) -> None:
        for path in paths:
            if path in self._locks:
                self._locks.pop(path).release()


def _paths(directory: str, role: str) -> List[str]:
    key = content_key(os.fsencode(os.path.normcase(directory)), role.encode())
    outside = os.path.join(tempfile.gettempdir(), "resilient-train-{}.lock".format(key))
    inside = os.path.join(directory, DIRECTORY, re.sub(r"[^\w-]", "_", role) + ".lock")
    return [outside] if is_url(directory) or sys.platform == "win32" else [outside, inside]


def _refusal(directory: str, role: str, note: str) -> str:
    return (
        "{}: another supervisor ({}) already runs {} here. The two would overwrite each other's files, so this one "
        "stops. End the other, or use another model directory.".format(
            printable(directory), printable(note.partition("\n")[0] or "just starting", 200), printable(role)
        )
    )
