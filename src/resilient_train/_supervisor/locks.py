"""A lock on a file, which the system releases when its holder dies."""

import contextlib
import errno
import os
import sys
from typing import Optional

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
        with contextlib.suppress(OSError):  # Windows removes no open file, so there it stays.
            if self._is_at_path():
                os.remove(self._path)
        os.close(self._descriptor)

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
