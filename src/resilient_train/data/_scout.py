"""Goes ahead of TensorFlow's own reader through a local file, and reads only the lengths of its records.

That reader verifies the checksums itself, but allocates whatever a header with a sound checksum asks for.
"""

import contextlib
import os
import struct
from typing import Callable, Generator, Iterator, Tuple

from resilient_train._files import is_url
from resilient_train._records import framing

_LENGTH = struct.Struct("<Q")
_BATCH_BYTES = 1 << 20
_MAX_BATCH_BYTES = 64 << 20
_MAX_BATCH_RECORDS = 2048
_SAMPLE_RECORDS = 32
_STRIDE_BYTES = 8 << 20


class Scout:
    """One reading of one file. It clears nothing in a file that does not begin with a sound header."""

    def __init__(self, path: str, max_record_bytes: int) -> None:
        #: The records that may be read so far.
        self.cleared = 0
        self.batch_size = 1
        self._path, self._limit = path, max_record_bytes
        self._mean_bytes = 0
        with contextlib.suppress(OSError, ValueError):
            if not is_url(path) and os.path.isfile(path):
                self._sample()

    def _sample(self) -> None:
        with open(self._path, "rb", buffering=0) as file:
            count = end = 0
            while count < _SAMPLE_RECORDS and end < _MAX_BATCH_BYTES:
                file.seek(end)
                length = framing.payload_length(file.read(framing.HEADER.size))
                if length is None:
                    break
                count, end = count + 1, end + length + framing.OVERHEAD
        if count:
            self._mean_bytes = end // count
            self.batch_size = min(max(1, _BATCH_BYTES // self._mean_bytes), _MAX_BATCH_RECORDS)

    def strides(self, goes_on: Callable[[int], bool]) -> Iterator[int]:
        """Yields numbers of further batches that are safe to read. ``goes_on`` is told of their records first."""
        batches = self._batches()
        with contextlib.closing(batches):
            while True:
                count = records = size = 0
                for batch_records, batch_bytes in batches:
                    count, records, size = count + 1, records + batch_records, size + batch_bytes
                    if size >= _STRIDE_BYTES:
                        break
                if not (count and goes_on(records)):
                    return
                self.cleared += records
                yield count

    def _batches(self) -> Generator[Tuple[int, int], None, None]:
        """The records and the bytes of each batch. Only the one that ends the file may be short."""
        if not self._mean_bytes:
            return
        is_sparse = self._mean_bytes > 16 << 10  # Then a buffer would only copy what is not looked at.
        with contextlib.suppress(OSError, struct.error), open(self._path, "rb", 0 if is_sparse else 1 << 16) as file:
            seek, read, unpack, limit = file.seek, file.read, _LENGTH.unpack, self._limit
            offset, file_size = 0, os.fstat(file.fileno()).st_size
            while offset < file_size:
                start, count = offset, 0
                while count < self.batch_size and offset < file_size:
                    seek(offset)
                    (length,) = unpack(read(_LENGTH.size))
                    if length > limit:
                        return
                    offset += length + framing.OVERHEAD
                    count += 1
                if offset > file_size or (offset - start > _MAX_BATCH_BYTES and count > 1):
                    return
                yield count, offset - start
