"""The files of one ledger writer: its events, and the quarantine that all writers share."""

from typing import Optional

from resilient_train._files import FileSystem, join
from resilient_train._ledger.events import DIRECTORY

_SEGMENT_BYTES = 64 << 10
_MAX_UNWRITTEN_BYTES = 8 << 20


class Store:
    """Raises what the file system raises. Lines that could not be written go out with the next ones."""

    def __init__(self, fs: FileSystem, model_dir: str, writer: str, max_quarantine_bytes: int) -> None:
        self._fs = fs
        self.directory = join(model_dir, DIRECTORY)
        self._writer = writer
        self._unwritten = b""
        self._segment = 0
        self._max_quarantine_bytes = max_quarantine_bytes
        self._quarantine_bytes: Optional[int] = None

    def append(self, line: bytes) -> None:
        if len(self._unwritten) < _MAX_UNWRITTEN_BYTES:
            self._unwritten += line
        self._fs.makedirs(self.directory)
        path = join(self.directory, "events-{}.{:04}.jsonl".format(self._writer, self._segment))
        if self._fs.is_local:
            try:
                self._fs.append(path, self._unwritten)
            except OSError:
                self._segment += 1  # The file may end in a torn line now.
                raise
            self._unwritten = b""
            return
        self._fs.write(path, self._unwritten)  # There is no append, so a short segment is written again and again.
        if len(self._unwritten) > _SEGMENT_BYTES:
            self._unwritten, self._segment = b"", self._segment + 1

    def quarantine(self, name: str, data: bytes) -> Optional[str]:
        """Keeps a copy, and returns its path from the ledger's directory. Returns None if the cap is reached."""
        directory = join(self.directory, "quarantine")
        if self._quarantine_bytes is None:
            self._quarantine_bytes = sum(self._fs.stat(join(directory, n)).size for n in self._fs.listdir(directory))
        if not self._fs.exists(join(directory, name)):
            if self._quarantine_bytes + len(data) > self._max_quarantine_bytes:
                return None
            self._fs.makedirs(directory)
            self._fs.write(join(directory, name), data, is_private=True)
            self._quarantine_bytes += len(data)
        return "quarantine/" + name
