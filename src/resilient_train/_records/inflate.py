"""The decompressed content of a GZIP or ZLIB file, as far as it can be had."""

import zlib
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from resilient_train._records.deflate_resync import GZIP_MAGIC, WRAPPED, Entry, find_entry
from resilient_train._records.sources import FileSource, Source, Window

#: Stands in the output where the stream is broken, so that the break cannot fall unseen between two records.
FILLER = b"\xff" * 16

_INPUT_BYTES = 1 << 16
_OUTPUT_BYTES = 1 << 20
_MAX_SNAPSHOTS = 48


class Break(NamedTuple):
    reason: str
    #: Compressed bytes that were passed over.
    skipped: int
    #: Whether only the checksum of the whole stream failed.
    is_checksum: bool = False


class _Cursor(NamedTuple):
    produced: int
    #: None at the end of the file. Its decompressor is never used, only copies of it, so a cursor is a snapshot.
    entry: Optional[Entry]


class InflatedSource(Source):
    """Seeks backwards through a bounded number of snapshots of the decompressor."""

    def __init__(self, file: FileSource, compressed: Window, entry: Entry) -> None:
        super().__init__()
        self._file = file
        self._compressed = compressed
        self._cursor = _Cursor(0, entry)
        self._snapshots = [self._cursor]
        self._output = b""  # The bytes just before the cursor.
        self._breaks: Dict[int, Break] = {}

    def breaks(self, start: int, end: int) -> List[Break]:
        return [found for offset, found in sorted(self._breaks.items()) if start <= offset < end]

    def expansion(self) -> float:
        """Decompressed bytes for each compressed one, so far."""
        consumed = self._cursor.entry.offset if self._cursor.entry else self._file.stat.size
        return self._cursor.produced / max(1, consumed - sum(found.skipped for found in self._breaks.values()))

    def readinto(self, buffer: Any) -> int:
        if self.position < self._cursor.produced - len(self._output):
            self._rewind(self.position)
        while self.position >= self._cursor.produced:
            if self._cursor.entry is None:
                return 0
            self._output, entry = self._advance(self._cursor.entry)
            self._cursor = _Cursor(self._cursor.produced + len(self._output), entry)
            self._keep_snapshot()
        start = self.position - self._cursor.produced + len(self._output)
        piece = memoryview(self._output)[start : start + len(buffer)]
        buffer[: len(piece)] = piece
        self.position += len(piece)
        return len(piece)

    def forget(self, offset: int) -> None:
        self._rewind(max(0, offset - 1))
        kept = self._cursor.produced
        self._snapshots = [snapshot for snapshot in self._snapshots if snapshot.produced <= kept]
        self._breaks = {at: found for at, found in self._breaks.items() if at < kept}
        self._compressed.forget(self._cursor.entry.offset if self._cursor.entry else 0)

    def _rewind(self, offset: int) -> None:
        self._cursor = next(snapshot for snapshot in reversed(self._snapshots) if snapshot.produced <= offset)
        self._output = b""

    def _keep_snapshot(self) -> None:
        if self._cursor.produced - self._snapshots[-1].produced >= _OUTPUT_BYTES:
            self._snapshots.append(self._cursor)
        if len(self._snapshots) > _MAX_SNAPSHOTS:
            older = _MAX_SNAPSHOTS * 2 // 3
            del self._snapshots[1:older:2]

    def _advance(self, entry: Entry) -> Tuple[bytes, Optional[Entry]]:
        data = self._compressed.read_at(entry.offset, _INPUT_BYTES)
        while True:
            inflater = entry.inflater.copy()
            try:
                output = inflater.decompress(data, _OUTPUT_BYTES)
                break
            except zlib.error as error:  # It drops the output of the failed call, so close in on the fault.
                if len(data) <= 1:
                    return self._after_error(entry.offset, str(error).rpartition(": ")[2])
                data = data[: len(data) // 2]
        if inflater.eof:
            return output, self._next_member(entry.offset + len(data) - len(inflater.unused_data), entry.wrapped)
        if not data and not output:
            return self._broken(Break("the compressed stream is cut short", 0), None)
        return output, Entry(inflater, entry.offset + len(data) - len(inflater.unconsumed_tail), entry.wrapped)

    def _next_member(self, offset: int, past_trailer: bool) -> Optional[Entry]:
        if not past_trailer:
            offset += 8 if self._compressed.read_at(offset + 8, 3) in (GZIP_MAGIC, b"") else 4
        return Entry(zlib.decompressobj(WRAPPED), offset, True) if self._compressed.reaches(offset + 1) else None

    def _after_error(self, offset: int, problem: str) -> Tuple[bytes, Optional[Entry]]:
        entry = find_entry(self._compressed, offset + 1)
        end = entry.offset if entry else self._file.stat.size
        if problem in ("incorrect data check", "incorrect length check") and end - offset <= 5:
            return self._broken(Break("the checksum of the compressed stream failed", 0, is_checksum=True), entry)
        reason = "compressed bytes {:,}-{:,} cannot be decompressed: {}".format(offset, end - 1, problem)
        return self._broken(Break(reason, end - offset), entry)

    def _broken(self, found: Break, entry: Optional[Entry]) -> Tuple[bytes, Optional[Entry]]:
        self._breaks[self._cursor.produced] = found
        return FILLER, entry
