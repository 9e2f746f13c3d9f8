"""Tells what a file is from its first bytes."""

import json
import re
import zlib
from typing import NamedTuple, Optional

from resilient_train._tfrecord import framing, snappy
from resilient_train._tfrecord.compression import GZIP_MAGIC, WRAPPED, InflateState
from resilient_train._tfrecord.image_signatures import FILES

HEAD_BYTES = 1 << 12

_NARROW = "Narrow the file pattern so that it matches only record files."
_UNPACK = "Unpack it, and read the files inside."


class FileType(NamedTuple):
    #: Completes "it is ...".
    what: str
    advice: str = _NARROW
    #: Records found inside an archive are never used: they may be any files, or parts of them.
    is_archive: bool = False
    #: Whether it can be a file that a person typed.
    is_plain_text: bool = False


LABEL_MAP = FileType(
    "a label map", "Check that the input path and the label map's are not swapped.", is_plain_text=True
)

_SIGNATURES = (
    (rb"PK(\x03\x04|\x05\x06|\x07\x08)", FileType("a zip archive", _UNPACK, True)),
    (rb"(?s).{257}ustar[\0 ]", FileType("a tar archive", _UNPACK, True)),
    (rb"7z\xbc\xaf\x27\x1c", FileType("a 7z archive", _UNPACK, True)),
    (rb"Rar!\x1a\x07", FileType("a RAR archive", _UNPACK, True)),
    (rb"BZh[1-9]1AY&SY", FileType("a bzip2 archive", _UNPACK, True)),
    (rb"\xfd7zXZ\0", FileType("an xz archive", _UNPACK, True)),
    (rb"\x28\xb5\x2f\xfd", FileType("a Zstandard archive", _UNPACK, True)),
    (rb"\x04\x22\x4d\x18", FileType("an LZ4 archive", _UNPACK, True)),
    (rb"\x1f\x8b\x08", FileType("a gzip archive", _UNPACK, True)),
    *((start, FileType(what)) for start, what in FILES),
    (rb"\x93NUMPY", FileType("a NumPy array")),
    (rb"\x89HDF\r\n", FileType("an HDF5 file")),
)
_TEXTS = (
    (r"\s*version https://git-lfs", FileType("a Git LFS pointer", "Run `git lfs pull` to get the data.")),
    (
        r"(?is)\s*(<!--((?!-->).)*-->\s*|<\?xml[^>]*>\s*)*<(!doctype\s+html|html|head|body)",
        FileType("an HTML page", "A download probably saved a web page in its place. Download the raw file."),
    ),
    (r"(\s|#.*\n)*item\s*:?\s*\{", LABEL_MAP),
    (r"\s*<", FileType("an XML file")),
    (r"", FileType("a text file", is_plain_text=True)),
)

EMPTY = FileType("empty", "Its writer was probably not closed, or wrote nothing. Write it again, or leave it out.")
RECORDS = FileType("a TFRecord file")
DIRECTORY = FileType("a directory", "Name the files inside it.")


def compression_entry(head: bytes) -> Optional[InflateState]:
    """Where and how to start decompressing, or None for a file that is not compressed."""
    if framing.payload_length(head) is not None:  # A length can look like a magic number.
        return None
    wrapped = InflateState(zlib.decompressobj(WRAPPED), 0, True)
    if _starts_with_record(wrapped, head):
        return wrapped
    # Behind a damaged ZLIB header, or a GZIP header without or with a file name.
    for offset in (2, 10, head.find(b"\0", 10) + 1):
        bare = InflateState(zlib.decompressobj(-zlib.MAX_WBITS), offset, False)
        if offset and _starts_with_record(bare, head):
            return bare
    return wrapped if head.startswith(GZIP_MAGIC) or re.match(b"\x78[\x01\x9c\xda]|\x78\x5e", head) else None


def _starts_with_record(entry: InflateState, head: bytes) -> bool:
    try:
        start = entry.inflater.copy().decompress(head[entry.offset :], framing.HEADER.size)
    except zlib.error:
        return False
    return framing.payload_length(start) is not None


def recognise(head: bytes) -> Optional[FileType]:
    """The kind of a file that does not start with a record, or None if nothing is recognised."""
    if not head:
        return EMPTY
    for pattern, kind in _SIGNATURES:
        if re.match(pattern, head):
            return kind
    text = head.decode(json.detect_encoding(head), "replace")
    if re.search(r"[\0-\x08\x0e-\x1a]", text) or text.count("\ufffd") > len(text) // 4:
        return None
    return next(kind for pattern, kind in _TEXTS if re.match(pattern, text))


def identify(head: bytes) -> FileType:
    """The kind of any file."""
    entry = compression_entry(head)
    if (
        framing.payload_length(head) is not None
        or (entry and _starts_with_record(entry, head))
        or snappy.holds_records(head)
    ):
        return RECORDS
    return recognise(head) or FileType("binary data")


def unrecognised(head: bytes) -> FileType:
    """What can be said of a file in which no record was found."""
    if not any(head):
        return FileType("filled with zeros", "A copy or a download did not finish. Get the file again.")
    return FileType("binary data without a single record")
