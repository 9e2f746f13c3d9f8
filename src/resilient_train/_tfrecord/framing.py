"""The frame of a record: an 8-byte length, its checksum, the payload, and its checksum."""

import functools
import re
import struct
from typing import Dict, Iterator, List, Optional, Tuple

import google_crc32c

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
OVERHEAD = HEADER.size + FOOTER.size

_MASK_DELTA = 0xA282EAD8
_ZERO_RUN = re.compile(b"\0\0\0\0+")


def checksum(data: bytes) -> int:
    """CRC32C, masked as TensorFlow stores it."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    length = len(payload).to_bytes(8, "little")
    return b"".join((length, FOOTER.pack(checksum(length)), payload, FOOTER.pack(checksum(payload))))


def payload_length(header: bytes) -> Optional[int]:
    """The length that a header states, or None if the header is damaged."""
    if len(header) < HEADER.size:
        return None
    length, stored = HEADER.unpack_from(header)
    return length if checksum(header[:8]) == stored else None


def find_headers(data: bytes) -> Iterator[int]:
    """The offsets of the valid headers in ``data``, in order.

    The upper half of a length is zero and its checksum is not, so only the ends of runs of zeros need a look.
    """
    if not any(data[:16]) and data == bytes(len(data)):
        return
    for run in _ZERO_RUN.finditer(data):
        first, end = run.span()
        for start in range(max(first - 4, end - 11, 0), end - 7):
            if payload_length(data[start : start + HEADER.size]) is not None:
                yield start


def possible_lengths(header: bytes) -> List[int]:
    """What a damaged header may have stated: the length as it stands, and the one that fits its checksum."""
    length, stored = HEADER.unpack_from(header)
    rotated = (stored - _MASK_DELTA) & 0xFFFFFFFF
    difference = ((rotated >> 17 | rotated << 15) & 0xFFFFFFFF) ^ google_crc32c.value(bytes(8))
    return [length, _reduce(_length_basis(), difference, 0)[1]]


def _reduce(basis: Dict[int, Tuple[int, int]], crc: int, length: int) -> Tuple[int, int]:
    while crc.bit_length() in basis:
        crc_part, length_part = basis[crc.bit_length()]
        crc, length = crc ^ crc_part, length ^ length_part
    return crc, length


@functools.lru_cache(maxsize=1)
def _length_basis() -> Dict[int, Tuple[int, int]]:
    """A CRC is linear in its input's bits, and one to one on 32 of them. This is that map in echelon form."""
    basis: Dict[int, Tuple[int, int]] = {}
    for bit in range(32):
        effect = google_crc32c.value((1 << bit).to_bytes(8, "little")) ^ google_crc32c.value(bytes(8))
        crc, length = _reduce(basis, effect, 1 << bit)
        basis[crc.bit_length()] = crc, length
    return basis
