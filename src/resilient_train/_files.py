"""The few file operations that the library needs. This is the local form; ``_tf.gfile`` has the one for URLs."""

import contextlib
import os
import re
import shutil
import uuid
from typing import Any, BinaryIO, List, NamedTuple, Union

PathLike = Union[str, bytes, "os.PathLike[Any]"]


class Stat(NamedTuple):
    size: int
    mtime_ns: int
    is_dir: bool


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path) is not None


def join(directory: str, *names: str) -> str:
    """Like ``os.path.join``, but a URL gets forward slashes on Windows too."""
    return "/".join((directory.rstrip("/"),) + names) if is_url(directory) else os.path.join(directory, *names)


class FileSystem:
    """Local files. Every method raises ``OSError``, and ``FileNotFoundError`` for a path that is not there."""

    #: False for object stores, which have neither append nor links, and where each read is a download.
    is_local = True

    def stat(self, path: str) -> Stat:
        found = os.stat(path)
        return Stat(found.st_size, found.st_mtime_ns, os.path.isdir(path))

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def listdir(self, path: str) -> List[str]:
        """The sorted names in a directory. One that does not exist is empty."""
        try:
            return sorted(os.listdir(path))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def open(self, path: str) -> BinaryIO:
        """Opens a file for ``seek`` and ``read``, with no buffer that could answer a second read."""
        return open(path, "rb", buffering=0)

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def write(self, path: str, data: bytes, is_private: bool = False) -> None:
        """Writes a whole file. A reader sees the old content or the new, never a part."""
        partial = "{}.{}.partial".format(path, uuid.uuid4().hex[:8])
        try:
            with open(
                partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600 if is_private else 0o666)
            ) as file:
                file.write(data)
            os.replace(partial, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(partial)

    def append(self, path: str, data: bytes) -> None:
        with open(path, "ab") as file:
            file.write(data)

    def makedirs(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def move(self, source: str, target: str) -> None:
        os.replace(source, target)

    def link(self, source: str, target: str) -> None:
        """Gives a file a second name, which takes no space."""
        os.link(source, target)

    def copy(self, source: str, target: str) -> None:
        shutil.copyfile(source, target)

    def link_or_copy(self, source: str, target: str) -> None:
        try:
            self.link(source, target)
        except OSError:
            self.copy(source, target)

    def remove(self, path: str) -> None:
        os.remove(path)

    def remove_tree(self, path: str) -> None:
        shutil.rmtree(path)


LOCAL = FileSystem()
