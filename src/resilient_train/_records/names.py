"""Finds the name that a serialized ``Example`` gives itself, even if the rest of it does not parse."""

import re
from typing import Optional

_NAME_KEYS = (b"image/filename", b"image/source_id", b"filename", b"image/path", b"file_name", b"path", b"source_id")
# A map entry: the key, then a Feature that holds a BytesList that holds the value. Each level has a tag and a length.
_VARINT = rb"[\x80-\xff]?[\x00-\x7f]"
_PATTERNS = [
    re.compile(re.escape(b"\n" + bytes([len(key)]) + key) + b"\x12%s\n%s\n(%s)" % ((_VARINT,) * 3))
    for key in _NAME_KEYS
]


def example_name(record: bytes) -> Optional[str]:
    """The first of ``image/filename``, ``image/source_id`` and the like that is there and not empty."""
    for pattern in _PATTERNS:
        found = pattern.search(record)
        if found:
            length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(found.group(1)))
            if length:
                return record[found.end() : found.end() + length].decode("utf-8", "backslashreplace")
    return None
