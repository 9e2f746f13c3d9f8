"""The file system for URLs, on TensorFlow's own."""

import contextlib
import errno
import io
import os
import re
import threading
import time
from typing import Any, BinaryIO, Iterator, List, cast

from resilient_train._diagnosis.table import HDFS_NO_CONNECTION
from resilient_train._files import FileSystem, PathLike, Stat
from resilient_train._ledger.log import LOGGER
from resilient_train._text import describe_error, printable
from resilient_train._tf.core import internal, tf

_io = internal("lib.io.file_io")
#: The function through which TensorFlow's Python code replaces a file, as its owner and its name.
RENAME = (_io, "rename")
#: How S3 says that it has nothing to list, or nothing for this user.
_NO_LISTING = ("NoSuchBucket", "AccessDenied")
#: Many listings are made beside a step or a save, where nothing else would try again.
_LISTING_WAITS_SECS = (0.0, 0.5, 1.5)
#: A request that takes longer is named. TensorFlow tries again for many minutes, and cannot be interrupted.
ANSWER_SECS = 10


def replace_locally(source: PathLike, target: PathLike) -> None:
    """``os.replace``, with the error that TensorFlow would raise."""
    try:
        os.replace(source, target)
    except OSError as error:
        kind = tf.errors.NotFoundError if isinstance(error, FileNotFoundError) else tf.errors.UnknownError
        message = "Failed to rename: {} to: {} : {}".format(os.fsdecode(source), os.fsdecode(target), error.strerror)
        raise kind(None, None, message) from error


@contextlib.contextmanager
def _as_os_error(path: str, confirms: bool = True) -> Iterator[None]:
    message = "%s has not answered in %s s. Check the connection, the credentials and the name."
    warning = threading.Timer(ANSWER_SECS, LOGGER.error, (message, printable(path), ANSWER_SECS))
    warning.daemon = True
    warning.start()
    try:
        yield
    except tf.errors.NotFoundError as error:
        if re.match(HDFS_NO_CONNECTION, error.message):
            raise ConnectionError(errno.EIO, error.message, path) from error
        if confirms:
            _confirm_missing(path)
        raise FileNotFoundError(errno.ENOENT, error.message, path) from error
    except (tf.errors.PermissionDeniedError, tf.errors.UnauthenticatedError) as error:
        raise PermissionError(errno.EACCES, error.message, path) from error
    except (tf.errors.UnimplementedError, tf.errors.InvalidArgumentError) as error:
        raise OSError(errno.EINVAL, error.message, path) from error
    except tf.errors.OpError as error:
        raise ConnectionError(errno.EIO, error.message, path) from error
    finally:
        warning.cancel()


def _confirm_missing(path: str) -> None:
    """S3's file system takes any failed request for a missing file. A listing of the parent reports its failure."""
    path = path.rstrip("/")
    if not re.match(r"s3://[^/]+/.", path):
        return
    try:
        with _as_os_error(path, confirms=False):
            listed = _io.get_matching_files(re.sub(r"[*?[\\]", r"\\\g<0>", path) + "*")
    except OSError as error:  # TensorFlow cannot list the top of a bucket, which is an EINVAL.
        if isinstance(error, ConnectionError) and not str(error.strerror).startswith(_NO_LISTING):
            raise
    else:
        if path in listed:
            raise ConnectionError(errno.EIO, "it is listed, but the request for it failed", path)


class _Reader(io.RawIOBase):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        self._file = _io.FileIO(path, "rb")

    def seek(self, offset: int, whence: int = 0) -> int:
        with _as_os_error(self._path):
            self._file.seek(offset)
        return offset

    def readinto(self, buffer: Any) -> int:
        with _as_os_error(self._path):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class GFileSystem(FileSystem):
    is_local = False

    def stat(self, path: str) -> Stat:
        with _as_os_error(path):
            found = _io.stat(path)
        return Stat(found.length, found.mtime_nsec, found.is_directory)

    def exists(self, path: str) -> bool:
        with _as_os_error(path):
            is_found = _io.file_exists(path)
        if not is_found:
            _confirm_missing(path)
        return is_found

    def listdir(self, path: str) -> List[str]:
        for secs in _LISTING_WAITS_SECS:
            try:
                return self._list(path)
            except ConnectionError as error:
                LOGGER.warning("A listing failed; trying again in %g s. %s", secs, describe_error(error))
                time.sleep(secs)
        return self._list(path)

    def _list(self, path: str) -> List[str]:
        """TensorFlow reports any failure of a listing as a missing directory. ``stat`` gives the true reason."""
        try:
            with _as_os_error(path):
                return sorted(name.rstrip("/") for name in _io.list_directory(path) if name.rstrip("/"))
        except FileNotFoundError as error:
            with contextlib.suppress(FileNotFoundError):
                if self.stat(path).is_dir:
                    raise ConnectionError(errno.EIO, "it is there, but could not be listed", path) from error
            return []

    def open(self, path: str) -> BinaryIO:
        return cast(BinaryIO, _Reader(path))

    def read(self, path: str) -> bytes:
        size = self.stat(path).size
        with _as_os_error(path):
            data = _io.read_file_to_string(path, binary_mode=True)
        if len(data) < size:
            raise ConnectionError(errno.EIO, "the read ended at byte {:,} of {:,}".format(len(data), size), path)
        return data

    def write(self, path: str, data: bytes, is_private: bool = False) -> None:
        with _as_os_error(path), _io.FileIO(path, "wb") as file:  # An object appears whole, or not at all.
            file.write(data)

    def makedirs(self, path: str) -> None:
        with _as_os_error(path):
            _io.recursive_create_dir(path)

    def move(self, source: str, target: str) -> None:
        with _as_os_error(source):
            _io.rename(source, target, True)

    def link(self, source: str, target: str) -> None:
        raise OSError(errno.EPERM, "This file system has no links", source)

    def copy(self, source: str, target: str) -> None:
        with _as_os_error(source):
            _io.copy(source, target, True)

    def remove(self, path: str) -> None:
        with _as_os_error(path):
            _io.delete_file(path)

    def remove_tree(self, path: str) -> None:
        with _as_os_error(path):
            _io.delete_recursively(path)
