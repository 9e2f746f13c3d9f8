"""Seekable byte streams that can be told to forget what they have read."""

import errno
import io
import os
from typing import Any, BinaryIO, Callable, Optional

from resilient_train._files import FileSystem

#: Calls its argument, again if that fails in a way that can pass.
Retry = Callable[[Callable[[], Any]], Any]


class Source(io.RawIOBase):
    """Reading past the end gives nothing, and reading never ends early."""

    def __init__(self) -> None:
        super().__init__()
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset if whence == os.SEEK_SET else self.position + offset
        return self.position

    def forget(self, offset: int) -> None:
        """Makes the next read from ``offset`` on go to the storage again."""
        raise NotImplementedError


class FileSource(Source):
    """A file. A read that fails, or ends before the file's stated size, is retried on a new handle."""

    def __init__(self, fs: FileSystem, path: str, retry: Retry) -> None:
        super().__init__()
        self._file: Optional[BinaryIO] = None
        self._fs = fs
        self._path = path
        self._retry = retry
        #: About where the latest read ended.
        self.read_to = 0
        self.stat = retry(lambda: fs.stat(path))

    def readinto(self, buffer: Any) -> int:
        count = self._retry(lambda: self._read_once(buffer))
        self.read_to = self.position = self.position + count
        return count

    def bare_read(self, offset: int) -> Callable[[int], bytes]:
        """The handle's own ``read``, from ``offset`` on. It has no buffer and no retry, and may end early."""
        if self._file is None:
            return lambda count: b""
        self.read_to = self._file.seek(offset)
        return self._file.read

    def _read_once(self, buffer: Any) -> int:
        try:
            if self._file is None:
                self.stat = self._fs.stat(self._path)
                self._file = self._fs.open(self._path)
            wanted = min(len(buffer), self.stat.size - self.position)
            if wanted <= 0:
                return 0
            self._file.seek(self.position)
            count = self._file.readinto(memoryview(buffer)[:wanted])  # type: ignore[attr-defined]
            if not count:
                message = "Input/output error: the read ended at byte {:,} of {:,}".format(
                    self.position, self.stat.size
                )
                raise OSError(errno.EIO, message, self._path)
            return count
        except Exception:
            self._drop_handle()
            raise

    def forget(self, offset: int) -> None:
        if self._file is not None and self._fs.is_local and hasattr(os, "posix_fadvise"):
            try:  # The fault may be in the page cache.
                os.posix_fadvise(self._file.fileno(), offset - offset % 4096, 1 << 20, os.POSIX_FADV_DONTNEED)
            except OSError:
                pass
        self._drop_handle()

    def _drop_handle(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def close(self) -> None:
        self._drop_handle()
        super().close()


class Window:
    """Buffered access to a source, in sequence through ``file`` or at any offset."""

    def __init__(self, source: Source, buffer_bytes: int) -> None:
        self._source = source
        self._buffer_bytes = buffer_bytes
        self.file = io.BufferedReader(source, buffer_bytes)

    def read_at(self, offset: int, count: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(count)

    def reaches(self, size: int) -> bool:
        """Whether there are at least ``size`` bytes."""
        return size < 1 << 62 and bool(self.read_at(size - 1, 1))

    def forget(self, offset: int) -> None:
        self.file.detach()
        self._source.forget(offset)
        self.file = io.BufferedReader(self._source, self._buffer_bytes)
