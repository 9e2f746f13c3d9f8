"""Reads a text, CSV or fixed-length file in Python, to name one of its rows or to see that none was missed."""

import csv
import itertools
import zlib
from typing import Any, Callable, Iterator, Tuple

from resilient_train._user_files import file_system

_CHUNK_BYTES = 1 << 18
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS

#: The line at which a row begins, from 1, and its bytes.
StoredRow = Tuple[int, bytes]


class UnreadBytes(Exception):
    """TensorFlow's reader ends before the data does, and says nothing."""


def chunks(path: str, is_compressed: bool, joins_streams: Callable[[], bool] = lambda: True) -> Iterator[bytes]:
    """``joins_streams`` says whether TensorFlow goes on into a further compressed stream."""
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    with file_system(path).open(path) as file:
        for chunk in iter(lambda: file.read(_CHUNK_BYTES), b""):
            while is_compressed and chunk:
                if inflater.eof:
                    if not joins_streams():
                        raise UnreadBytes(
                            "it is several gzip files in one, and only the first is read. Compress it anew."
                        )
                    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
                yield inflater.decompress(chunk, 16 * _CHUNK_BYTES)
                chunk = inflater.unused_data.lstrip(b"\0") if inflater.eof else inflater.unconsumed_tail
            yield chunk
        if is_compressed and file.tell() and not inflater.eof:
            raise UnreadBytes("its compressed stream is cut short, so the rest of its data is missing.")


def lines(path: str, is_compressed: bool) -> Iterator[StoredRow]:
    rest, numbers = b"", itertools.count(1)
    for chunk in chunks(path, is_compressed):
        *whole, rest = (rest + chunk).split(b"\n")
        yield from ((next(numbers), line.rstrip(b"\r")) for line in whole)
    if rest:
        yield next(numbers), rest


def csv_rows(path: str, is_compressed: bool, delimiter: str, has_quotes: bool, has_header: bool) -> Iterator[StoredRow]:
    """A row goes on over several lines inside quotes."""
    taken = []

    def texts() -> Iterator[str]:
        for line in lines(path, is_compressed):
            taken.append(line)
            yield line[1].replace(b"\0", b" ").replace(b"\r", b" ").decode("latin-1")

    quoting: Any = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    for number, _ in enumerate(csv.reader(texts(), delimiter=delimiter, quoting=quoting)):
        if number >= has_header:
            yield taken[0][0], b"\n".join(text for _, text in taken)
        taken.clear()
