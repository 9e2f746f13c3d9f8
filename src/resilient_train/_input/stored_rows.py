"""Reads a text or CSV file in Python, to name one of its rows or to see that none was missed."""

import bisect
import re
import zlib
from typing import Any, Callable, Iterator, List, NamedTuple, Optional, Pattern, Tuple

from resilient_train._errors import RecordTooLargeError
from resilient_train._text import printable
from resilient_train._user_files import MAX_LINE_BYTES, file_system

_CHUNK_BYTES = 1 << 16
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
#: Each holds the state of an inflater. Past this number, every other one is dropped.
_MAX_COMPRESSED_MARKS = 1024
LINE = re.compile(rb"([^\n]*)(?:\n|\Z)")


class UnreadBytes(Exception):
    """TensorFlow's reader ends before the data does, and says nothing."""


def csv_row(delimiter: bytes, has_quotes: bool) -> Pattern[bytes]:
    """A row as ``CsvDataset`` finds it. A quoted cell ends at a quote before a delimiter or a line end."""
    other = rb"[^%s\r\n]" % re.escape(delimiter)
    cell = rb'(?:"[^"]*(?:"%s[^"]*)*"?|%s*)' % (other, other) if has_quotes else other + b"*"
    return re.compile(rb"(%s(?:%s%s)*)(?:\r\n?|\n|\Z)" % (cell, re.escape(delimiter), cell))


def chunks(
    path: str, inflater: Any, offset: int = 0, joins_streams: Callable[[], bool] = lambda: True
) -> Iterator[Tuple[bytes, Optional[int], Any]]:
    """Each comes with the offset and the inflater to go on from, or with None where that cannot be done.

    ``joins_streams`` says whether TensorFlow goes on into a further compressed stream.
    """
    with file_system(path).open(path) as file:
        file.seek(offset)
        for chunk in iter(lambda: file.read(_CHUNK_BYTES), b""):
            offset += len(chunk)
            while inflater and chunk:
                if inflater.eof:
                    if not joins_streams():
                        raise UnreadBytes(
                            "it is several gzip files in one, and only the first is read. Compress it anew."
                        )
                    inflater = new_inflater()
                yield inflater.decompress(chunk, 64 * _CHUNK_BYTES), None, None
                chunk = inflater.unused_data.lstrip(b"\0") if inflater.eof else inflater.unconsumed_tail
            yield chunk, offset, inflater
        if inflater and offset and not inflater.eof:
            raise UnreadBytes("its compressed stream is cut short, so the rest of its data is missing.")


def new_inflater() -> Any:
    return zlib.decompressobj(_GZIP_OR_ZLIB)


class _Mark(NamedTuple):
    """A place from which the file can be read on."""

    row: int
    line: int
    offset: int
    inflater: Any
    #: The part of that row which lies before the offset.
    begun: bytes


class StoredRows:
    """Finds the rows of one file in any order, without reading it from its start each time."""

    def __init__(self, path: str, is_compressed: bool, pattern: Pattern[bytes]) -> None:
        self._path, self._pattern = path, pattern
        self._marks: List[_Mark] = [_Mark(0, 1, 0, new_inflater() if is_compressed else None, b"")]
        self._spacing = _CHUNK_BYTES

    def find(self, wanted: int) -> Optional[Tuple[int, bytes]]:
        """The line at which a row begins, from 1, and its bytes."""
        row, line, start, inflater, begun = self._marks[bisect.bisect(self._marks, (wanted + 1,)) - 1]
        buffer, searched = bytearray(begun), 0
        pieces = chunks(self._path, inflater and inflater.copy(), start)
        for piece, offset, inflater in _then_end(pieces):
            buffer += piece or b""
            if piece is not None and searched > _CHUNK_BYTES and len(buffer) < min(2 * searched, MAX_LINE_BYTES + 1):
                continue  # A long row is searched again only when it has doubled.
            data, at = bytes(buffer), 0
            for found in self._pattern.finditer(data):
                if found.end() == len(data) and (piece is not None or not found.group()):
                    break
                if row == wanted:
                    return line, found.group(1).rstrip(b"\r")
                breaks = found.group().count(b"\n")
                row, line, at = row + 1, line + (breaks or found.group().count(b"\r")), found.end()
            del buffer[:at]
            searched = len(buffer)
            if searched > MAX_LINE_BYTES:
                message = "{}: line {:,} is longer than {} MB. Check that the file has its line ends."
                raise RecordTooLargeError(message.format(printable(self._path), line, MAX_LINE_BYTES >> 20))
            if offset and offset >= self._marks[-1].offset + self._spacing and searched < _CHUNK_BYTES:
                self._mark(_Mark(row, line, offset, inflater and inflater.copy(), bytes(buffer)))
        return None

    def _mark(self, mark: _Mark) -> None:
        self._marks.append(mark)
        if len(self._marks) > _MAX_COMPRESSED_MARKS and (mark.inflater or self._spacing < 16 * _CHUNK_BYTES):
            self._marks, self._spacing = self._marks[::2], 2 * self._spacing


def _then_end(pieces: Iterator[Any]) -> Iterator[Any]:
    yield from pieces
    yield None, None, None
