"""The decompressed content of a GZIP or ZLIB file, as far as it can be had."""

import re
import zlib
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

from resilient_train._tfrecord.sources import FileSource, Source, Window

GZIP_MAGIC = b"\x1f\x8b\x08"
#: ``wbits`` for a stream with a GZIP or a ZLIB header.
WRAPPED = 47

_SEARCH_BYTES = 128 << 10
_TRIAL_BYTES = 70 << 10  # More than a stored block, so that the header of the next block is tried too.
_NOT_ZERO = re.compile(b"[^\0]")
#: For four 3-bit code lengths, their share of a complete prefix code, in 128ths.
_KRAFT = [sum(128 >> n for n in (v & 7, v >> 3 & 7, v >> 6 & 7, v >> 9) if n) for v in range(4096)]


class InflateState(NamedTuple):
    """A decompressor that is ready for the bytes from ``offset`` on."""

    inflater: Any
    offset: int
    #: Whether it knows of the stream's trailer.
    wrapped: bool


def find_entry(window: Window, offset: int) -> Optional[InflateState]:
    """The first block or GZIP member from ``offset`` on.

    Blocks start at any bit, which makes the search slow. So past a stretch that holds none it moves on in growing
    strides: long garbage costs seconds, and some of the valid data behind it.
    """
    stride = 0
    while True:
        data = window.read_at(offset, _SEARCH_BYTES + _TRIAL_BYTES)
        if not data:
            return None
        first = _NOT_ZERO.search(data)
        if first is None or first.start() > 8:
            offset += max(1, (first.start() if first else len(data)) - 8)
            continue
        for entry in _candidates(data):
            if _decodes(entry.inflater.copy(), data[entry.offset : entry.offset + _TRIAL_BYTES], entry.wrapped):
                return entry._replace(offset=offset + entry.offset)
        offset += _SEARCH_BYTES + stride
        stride = 2 * stride or _SEARCH_BYTES // 4


def _candidates(data: bytes) -> Iterator[InflateState]:
    for index in range(min(len(data), _SEARCH_BYTES)):
        bits = int.from_bytes(data[index : index + 11], "little")
        if data.startswith(GZIP_MAGIC, index):
            yield InflateState(zlib.decompressobj(WRAPPED), index, True)
        if (bits ^ bits >> 16) & 0xFFFF == 0xFFFF:  # A stored block's length, and its complement.
            is_last = len(data) - index - 4 - (bits & 0xFFFF) in (4, 8)
            yield InflateState(_primed(bytes([is_last])), index, False)
        for shift in range(8):
            if bits >> shift & 6 == 4 and _is_dynamic_header(bits >> shift + 3):
                yield InflateState(_primed(_lead_in(shift, data[index])), index + 1, False)


def _is_dynamic_header(bits: int) -> bool:
    if bits & 31 > 29 or bits >> 5 & 31 > 29:
        return False
    lengths = bits >> 14 & (1 << 3 * (4 + (bits >> 10 & 15))) - 1
    return sum(_KRAFT[lengths >> shift & 4095] for shift in (0, 12, 24, 36, 48)) == 128


def _lead_in(shift: int, byte: int) -> bytes:
    """Filler blocks that end at bit ``shift`` of their last byte, followed by the upper bits of ``byte``.

    Shifting the data instead would put later stored blocks off their byte boundaries.
    """
    value, count = (0b111111111 << 3 | 0b010, 19) if shift % 2 else (0, 0)  # A fixed block with one 9-bit literal.
    while count % 8 != shift:
        value, count = value | 0b010 << count, count + 10  # An empty fixed block.
    return (value | byte >> shift << count).to_bytes(count // 8 + 1, "little")


def _primed(lead_in: bytes) -> Any:
    # What the lost part held is unknown. Records that copy from it come out wrong, and fail their checksums.
    inflater = zlib.decompressobj(-zlib.MAX_WBITS, zdict=bytes(1 << 15))
    inflater.decompress(lead_in)
    return inflater


def _decodes(inflater: Any, data: bytes, wrapped: bool) -> bool:
    try:
        output = inflater.decompress(data, 1 << 22)
    except zlib.error:
        return False
    if inflater.eof and not wrapped:
        rest = inflater.unused_data
        return len(rest) in (4, 8) or rest.startswith(GZIP_MAGIC, 8)
    return bool(output)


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


class _Snapshot(NamedTuple):
    produced: int
    #: None at the end of the file. Its decompressor is never used, only copies of it, so a cursor is a snapshot.
    entry: Optional[InflateState]


class InflatedSource(Source):
    """Seeks backwards through a bounded number of snapshots of the decompressor."""

    def __init__(self, file: FileSource, compressed: Window, entry: InflateState) -> None:
        super().__init__()
        self._file = file
        self._compressed = compressed
        self._cursor = _Snapshot(0, entry)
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
            self._cursor = _Snapshot(self._cursor.produced + len(self._output), entry)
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

    def _advance(self, entry: InflateState) -> Tuple[bytes, Optional[InflateState]]:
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
        return output, InflateState(inflater, entry.offset + len(data) - len(inflater.unconsumed_tail), entry.wrapped)

    def _next_member(self, offset: int, past_trailer: bool) -> Optional[InflateState]:
        if not past_trailer:
            offset += 8 if self._compressed.read_at(offset + 8, 3) in (GZIP_MAGIC, b"") else 4
        return InflateState(zlib.decompressobj(WRAPPED), offset, True) if self._compressed.reaches(offset + 1) else None

    def _after_error(self, offset: int, problem: str) -> Tuple[bytes, Optional[InflateState]]:
        entry = find_entry(self._compressed, offset + 1)
        end = entry.offset if entry else self._file.stat.size
        if problem in ("incorrect data check", "incorrect length check") and end - offset <= 5:
            return self._broken(Break("the checksum of the compressed stream failed", 0, is_checksum=True), entry)
        reason = "compressed bytes {:,}-{:,} cannot be decompressed: {}".format(offset, end - 1, problem)
        return self._broken(Break(reason, end - offset), entry)

    def _broken(self, found: Break, entry: Optional[InflateState]) -> Tuple[bytes, Optional[InflateState]]:
        self._breaks[self._cursor.produced] = found
        return FILLER, entry
