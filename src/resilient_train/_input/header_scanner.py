"""Goes ahead of TensorFlow's own reader through a local file, and reads only the lengths of its records.

That reader verifies the checksums itself, but allocates whatever a header with a valid checksum asks for.
"""

import contextlib
import itertools
import os
import struct
from typing import Any, Callable, Dict, Generator, Iterator, List, Tuple

from resilient_train._files import is_url
from resilient_train._tfrecord import framing

_LENGTH = struct.Struct("<Q")
_BATCH_BYTES = 1 << 20
_MAX_BATCH_BYTES = 16 << 20
_MAX_BATCH_RECORDS = 2048
_SAMPLE_RECORDS = 32
_STRIDE_BYTES = 8 << 20

#: The batches of each file that has been walked to its end, by path, size, time and record limit.
_WALKED: Dict[Tuple[str, int, int, int], List[Tuple[int, int]]] = {}


class HeaderScanner:
    """One reading of one file. It clears nothing in a file that does not begin with a valid header.

    ``offsets`` gets the offset of each batch, by the index of its first record.
    """

    def __init__(self, path: str, max_record_bytes: int, offsets: Dict[int, int]) -> None:
        #: The records that may be read so far.
        self.cleared = 0
        self.batch_size = 1
        self._path, self._limit = path, max_record_bytes
        self._mean_bytes = 0
        self._offsets = offsets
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

    def strides(self, on_cleared: Callable[[int], None]) -> Iterator[int]:
        """Yields numbers of further batches that are safe to read. ``on_cleared`` is told of their records first."""
        batches = self._batches()
        end = 0
        with contextlib.closing(batches):
            while True:
                count = records = size = 0
                for batch_records, batch_bytes in batches:
                    self._offsets[self.cleared + records], end = end, end + batch_bytes
                    count, records, size = count + 1, records + batch_records, size + batch_bytes
                    if size >= _STRIDE_BYTES:
                        break
                if not count:
                    return
                on_cleared(records)
                self.cleared += records
                yield count

    def _batches(self) -> Generator[Tuple[int, int], None, None]:
        """The records and the bytes of each batch. Only the one that ends the file may be short."""
        if not self._mean_bytes:
            return
        with contextlib.suppress(OSError), open(self._path, "rb", buffering=0) as file:
            stat = os.fstat(file.fileno())
            key = (self._path, stat.st_size, stat.st_mtime_ns, self._limit)
            if key in _WALKED:
                yield from _WALKED[key]
                return
            ends = self._record_ends(file, stat.st_size)
            start, walked = 0, []
            while start < stat.st_size:
                found = list(itertools.islice(ends, self.batch_size))
                is_whole = len(found) == self.batch_size or found[-1:] == [stat.st_size]
                if not is_whole or (found[-1] - start > _MAX_BATCH_BYTES and len(found) > 1):
                    return
                walked.append((len(found), found[-1] - start))
                yield walked[-1]
                start = found[-1]
            _WALKED[key] = walked

    def _record_ends(self, file: Any, file_size: int) -> Iterator[int]:
        """As far as the lengths are within the limit and the file. This is the hot loop."""
        # Between large records, a buffer would only copy what is not looked at.
        buffer = bytearray(_LENGTH.size if self._mean_bytes > 16 << 10 else 256 << 10)
        unpack, overhead, start = _LENGTH.unpack_from, framing.OVERHEAD, 0
        while True:
            file.seek(start)
            at, last, limit = 0, file.readinto(buffer) - _LENGTH.size, self._limit
            if last < 0:
                return
            while at <= last:
                (length,) = unpack(buffer, at)
                at += length + overhead
                if length > limit or start + at > file_size:
                    return
                yield start + at
            start += at
