"""The decompressed content of a Snappy file, as TensorFlow 2 writes it: blocks, each after its length."""

from typing import Optional, Tuple

from resilient_train._tfrecord import framing
from resilient_train._tfrecord.compression import Break, InflatedSource, InflateState

START = InflateState(None, 0, False)
_LENGTH_BYTES = 4


def holds_records(head: bytes) -> bool:
    """The format has no magic number, so the first record's header must come out valid."""
    try:
        header = _decompress(head[_LENGTH_BYTES:], framing.HEADER.size)[: framing.HEADER.size]
    except (IndexError, ValueError):
        return False
    return framing.payload_length(header) is not None and framing.payload_length(head[: framing.HEADER.size]) is None


def _decompress(block: bytes, limit: Optional[int] = None) -> bytes:
    """Raises ``IndexError`` or ``ValueError`` for a damaged block."""
    at = next((index for index, byte in enumerate(block[:5], 1) if byte < 128), 0)
    size = limit or sum((byte & 127) << 7 * index for index, byte in enumerate(block[:at]))
    output = bytearray()
    while len(output) < size:
        kind, count, at = block[at] & 3, (block[at] >> 2) + 1, at + 1
        extra = (max(0, count - 60), 1, 2, 4)[kind]
        number, at = int.from_bytes(block[at : at + extra], "little"), at + extra
        if not kind:  # A literal. The others repeat earlier output.
            count = number + 1 if extra else count
            output += block[at : at + count]
            at += count
            continue
        if kind == 1:
            number, count = number | (count - 1) >> 3 << 8, 4 + (count - 1) % 8
        if not 0 < number <= len(output):
            raise ValueError("A copy begins outside the output.")
        start = len(output) - number
        output += (output[start : start + count] * (count // number + 1))[:count]
    if not limit and (len(output), at) != (size, len(block)):
        raise ValueError("The block does not end with its output.")
    return bytes(output)


class SnappySource(InflatedSource):
    """A damaged block is lost whole. After a damaged length, so is the rest of the file."""

    def _advance(self, entry: InflateState) -> Tuple[bytes, Optional[InflateState]]:
        start, size = entry.offset + _LENGTH_BYTES, self._file.stat.size
        end = start + int.from_bytes(self._compressed.read_at(entry.offset, _LENGTH_BYTES), "big")
        if not start < end <= size:
            return self._broken(Break("the compressed stream is cut short", size - entry.offset), None)
        following = entry._replace(offset=end) if end < size else None
        try:
            return _decompress(self._compressed.read_at(start, end - start)), following
        except (IndexError, ValueError):
            reason = "compressed bytes {:,}-{:,} cannot be decompressed".format(start, end - 1)
            return self._broken(Break(reason, end - start), following)
