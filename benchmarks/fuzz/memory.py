"""Files for the fuzzers, which a disk would slow down a hundredfold."""

import io
import os

from resilient_train import _user_files
from resilient_train._files import FileSystem, Stat


class Memory(FileSystem):
    def __init__(self):
        self._files = {}

    def write(self, path, data):
        self._files[path] = data

    def read(self, path):
        return self._files[path]

    def open(self, path):
        return io.BytesIO(self.read(path))

    def stat(self, path):
        return Stat(len(self.read(path)), 0, False)

    def listdir(self, path):
        return sorted(os.path.basename(name) for name in self._files if os.path.dirname(name) == path)


#: Also what the readers take for the local disk.
DISK = _user_files.LOCAL = Memory()
