"""Finds a place in a damaged deflate stream from which decompression can go on."""

import re
import zlib
from typing import Any, Iterator, NamedTuple, Optional

from resilient_train._records.sources import Window

GZIP_MAGIC = b"\x1f\x8b\x08"
#: ``wbits`` for a stream with a GZIP or a ZLIB header.
WRAPPED = 47

_SEARCH_BYTES = 128 << 10
_TRIAL_BYTES = 70 << 10  # More than a stored block, so that the header of the next block is tried too.
_NOT_ZERO = re.compile(b"[^\0]")
#: For four 3-bit code lengths, their share of a complete prefix code, in 128ths.
_KRAFT = [sum(128 >> n for n in (v & 7, v >> 3 & 7, v >> 6 & 7, v >> 9) if n) for v in range(4096)]


class Entry(NamedTuple):
    """A decompressor that is ready for the bytes from ``offset`` on."""

    inflater: Any
    offset: int
    #: Whether it knows of the stream's trailer.
    wrapped: bool


def find_entry(window: Window, offset: int) -> Optional[Entry]:
    """The first block or GZIP member from ``offset`` on.

    Blocks start at any bit, which makes the search slow. So past a stretch that holds none it moves on in growing
    strides: long garbage costs seconds, and some of the sound data behind it.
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


def _candidates(data: bytes) -> Iterator[Entry]:
    for index in range(min(len(data), _SEARCH_BYTES)):
        bits = int.from_bytes(data[index : index + 11], "little")
        if data.startswith(GZIP_MAGIC, index):
            yield Entry(zlib.decompressobj(WRAPPED), index, True)
        if (bits ^ bits >> 16) & 0xFFFF == 0xFFFF:  # A stored block's length, and its complement.
            is_last = len(data) - index - 4 - (bits & 0xFFFF) in (4, 8)
            yield Entry(_primed(bytes([is_last])), index, False)
        for shift in range(8):
            if bits >> shift & 6 == 4 and _is_dynamic_header(bits >> shift + 3):
                yield Entry(_primed(_lead_in(shift, data[index])), index + 1, False)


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
