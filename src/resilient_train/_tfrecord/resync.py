"""Finds where the next true record starts, after one that cannot be read."""

from typing import Iterator, NamedTuple, Optional

from resilient_train._tfrecord import framing
from resilient_train._tfrecord.framing import FOOTER, HEADER, OVERHEAD
from resilient_train._tfrecord.sources import Window

_MAX_SEARCH_STEP = 1 << 20
_MAX_REPAIRED_LENGTH = 64 << 20
_MAX_CHAIN = 10000


class Gap(NamedTuple):
    end: int
    reason: str
    is_one_record: bool = False


class Resync:
    """A payload can itself hold framed records. Those pass every checksum, so most of this is about ruling them out."""

    def __init__(self, window: Window, max_record_bytes: int) -> None:
        self._window = window
        self._max_record_bytes = max_record_bytes
        self._searched_to = 0

    def gap(self, start: int, previous: bytes) -> Gap:
        """The damage that begins at ``start``. ``previous`` is the last intact payload."""
        header = self._window.read_at(start, HEADER.size)
        if len(header) < HEADER.size:
            return Gap(start + len(header), "the file ends inside a header")
        length = framing.payload_length(header)
        if length is None:
            reason = "header checksum failed twice" if any(header) else "zeros in place of a header"
            repaired = self.repaired_end(start)
            if repaired is not None:
                return Gap(repaired, reason, is_one_record=True)
            return Gap(self._next_true_header(start, previous), reason)

        stated_end = start + OVERHEAD + length
        if not self._window.reaches(stated_end):
            end = self._next_true_header(start, previous)
            cut = (
                "bytes are missing from a record" if self._window.reaches(end + 1) else "the file ends inside a record"
            )
            return Gap(end, cut)
        if self._is_boundary(stated_end):
            # Framed records inside the payload end before its checksum. True ones, moved up by lost bytes, do not.
            moved_up = (at for at in self.headers(start + 1, stated_end) if self._leads_to(at, stated_end))
            end = next(moved_up, stated_end)
        else:
            end = self._next_true_header(start, previous)
        return Gap(end, "payload checksum failed twice", is_one_record=end == stated_end)

    def repaired_end(self, start: int) -> Optional[int]:
        """The end of the record at ``start``, if the only damage is in one field of its header."""
        header = self._window.read_at(start, HEADER.size)
        for length in framing.possible_lengths(header) if len(header) == HEADER.size else ():
            end = start + OVERHEAD + length
            if length <= min(self._max_record_bytes, _MAX_REPAIRED_LENGTH) and self._is_boundary(end):
                payload = self._window.read_at(start + HEADER.size, length)
                if self._window.read_at(end - FOOTER.size, FOOTER.size) == FOOTER.pack(framing.checksum(payload)):
                    return end
        return None

    def headers(self, start: int, stop: Optional[int] = None) -> Iterator[int]:
        """The offsets of the valid headers from ``start`` up to ``stop``, or to the end of the file."""
        step = 1 << 13
        while stop is None or start < stop:
            count = step if stop is None else min(step, stop - start)
            data = self._window.read_at(start, count + HEADER.size - 1)
            for offset in framing.find_headers(data):
                yield start + offset
            if len(data) < count + HEADER.size - 1:
                self._searched_to = start + len(data)
                return
            start, step = start + count, min(2 * step, _MAX_SEARCH_STEP)

    def _next_true_header(self, start: int, previous: bytes) -> int:
        nested = _holds_records(previous)
        embedded_until = 0
        for offset in self.headers(start + 1):
            if offset >= embedded_until:
                embedded_until = self._embedded_until(offset) if nested else 0
                if not embedded_until:
                    return offset
        return self._searched_to

    def _embedded_until(self, offset: int) -> int:
        """In a file whose payloads hold records: where the records from ``offset`` break off, or 0 if they are true."""
        for _ in range(_MAX_CHAIN):
            length = self._length_at(offset)
            if length is None:
                return offset if self._window.reaches(offset + 1) else 0
            if _holds_records(self._window.read_at(offset + HEADER.size, min(length, _MAX_SEARCH_STEP))):
                return 0
            if not self._window.reaches(offset + OVERHEAD + length):
                return offset + 1
            offset += OVERHEAD + length
        return 0

    def _leads_to(self, offset: int, end: int) -> bool:
        for _ in range(_MAX_CHAIN):
            length = self._length_at(offset) if offset < end else None
            if length is None:
                break
            offset += OVERHEAD + length
        return offset == end

    def _length_at(self, offset: int) -> Optional[int]:
        return framing.payload_length(self._window.read_at(offset, HEADER.size))

    def _is_boundary(self, offset: int) -> bool:
        return self._length_at(offset) is not None or (
            self._window.reaches(offset) and not self._window.reaches(offset + 1)
        )


def _holds_records(payload: bytes) -> bool:
    return next(framing.find_headers(payload), None) is not None
