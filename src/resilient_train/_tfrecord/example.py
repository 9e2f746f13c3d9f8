"""Reads the wire format of ``Example`` and ``SequenceExample``, where neither TensorFlow nor protobuf may be at hand.

Only the outline of a feature is decoded unless its values are asked for, so an image costs no more than a number.
A parse by protobuf would need the schema, copy each image, and lose the byte offsets that findings quote.
"""

import re
import struct
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

BYTES, FLOAT, INT64, NO_TYPE = "bytes", "float", "int64", "empty"

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIRST, _SECOND = 1 << 3 | _DELIMITED, 2 << 3 | _DELIMITED
_TYPES = {_FIRST: BYTES, _SECOND: FLOAT, 3 << 3 | _DELIMITED: INT64}
_CONTINUATION_BYTES = bytes(range(0x80, 0x100))

#: A field's tag, and where its content starts and ends.
_Field = Tuple[int, int, int]


class MalformedError(ValueError):
    """The bytes are no ``Example``."""


class Feature(NamedTuple):
    type: str
    #: The number of values or, for a feature list, of steps.
    length: int
    #: Where the values are in the record. Each string has a span of its own.
    spans: List[_Field]
    #: Whether it is one of a ``SequenceExample``'s feature lists.
    is_list: bool = False


def parse(record: bytes) -> Dict[bytes, Feature]:
    """The features by name. Of two with one name, the later counts, as in TensorFlow."""
    features = {}
    parts = _fields(record, 0, len(record))
    known = [part for part in parts if part[0] >> 3 <= 2]
    if parts and not known:
        raise MalformedError("it holds some other kind of message")
    for tag, start, end in known:
        if tag not in (_FIRST, _SECOND):
            raise MalformedError("it holds some other kind of message")
        read = _feature if tag == _FIRST else _feature_list
        for entry_tag, entry_start, entry_end in _fields(record, start, end):
            entry = _fields(record, entry_start, entry_end) if entry_tag == _FIRST else []
            if len(entry) != 2 or entry[0][0] != _FIRST or entry[1][0] != _SECOND:
                raise MalformedError("byte {:,} begins no name with a value".format(entry_start))
            features[record[entry[0][1] : entry[0][2]]] = read(record, entry[1][1], entry[1][2])
    return features


def strings(record: bytes, feature: Optional[Feature]) -> List[bytes]:
    return [record[start:end] for _, start, end in feature.spans] if feature and feature.type == BYTES else []


def floats(record: bytes, feature: Optional[Feature]) -> List[float]:
    spans = feature.spans if feature and feature.type == FLOAT else []
    return [value for _, start, end in spans for (value,) in struct.iter_unpack("<f", record[start:end])]


def integers(record: bytes, feature: Optional[Feature]) -> Iterator[int]:
    for _, at, end in feature.spans if feature and feature.type == INT64 else []:
        while at < end:
            value, at = _varint(record, at, end)
            yield (value + 2**63) % 2**64 - 2**63


def _feature(record: bytes, start: int, end: int) -> Feature:
    if start == end:
        return Feature(NO_TYPE, 0, [])
    tag, start, end = _fields(record, start, end)[0]  # TensorFlow reads no further either.
    kind = _TYPES.get(tag)
    if kind is None:
        raise MalformedError("the feature at byte {:,} has an unknown type".format(start))
    spans = _fields(record, start, end)
    length = 0
    for tag, start, end in spans:
        if kind == BYTES and tag == _FIRST:
            length += 1
        elif kind == FLOAT and tag in (_FIRST, 1 << 3 | _FIXED32) and (end - start) % 4 == 0:
            length += (end - start) // 4
        elif kind == INT64 and tag in (_FIRST, 1 << 3 | _VARINT) and (start == end or record[end - 1] < 0x80):
            length += len(record[start:end].translate(None, _CONTINUATION_BYTES))
        else:
            raise MalformedError("the {} list at byte {:,} is broken".format(kind, start))
    return Feature(kind, length, spans)


def _feature_list(record: bytes, start: int, end: int) -> Feature:
    fields = _fields(record, start, end)
    if any(tag != _FIRST for tag, _, _ in fields):
        raise MalformedError("the feature list at byte {:,} is broken".format(start))
    steps = [_feature(record, start, end) for _, start, end in fields]
    types = sorted({step.type for step in steps} - {NO_TYPE})
    spans = [span for step in steps for span in step.spans]
    return Feature(" and ".join(types) or NO_TYPE, len(steps), spans, is_list=True)


def _fields(record: bytes, at: int, end: int) -> List[_Field]:
    fields = []
    while at < end:
        tag, begins = record[at], at
        if tag & 0x87 == _DELIMITED and at + 1 < end and record[at + 1] < 0x80:  # By far the most common.
            start = at + 2
            at = start + record[at + 1]
        else:
            tag, start = _varint(record, at, end)
            if tag & 7 == _DELIMITED:
                length, start = _varint(record, start, end)
                at = start + length
            elif tag & 7 == _VARINT:
                at = _varint(record, start, end)[1]
            else:
                at = start + {_FIXED32: 4, _FIXED64: 8}.get(tag & 7, end + 1)
        if at > end or tag < 8:
            raise MalformedError("the field at byte {:,} is cut short or invalid".format(begins))
        fields.append((tag, start, at))
    return fields


def _varint(record: bytes, at: int, end: int) -> Tuple[int, int]:
    value = shift = 0
    while at < end and shift < 70:
        byte = record[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    raise MalformedError("the number before byte {:,} has no end".format(at))


_NAME_KEYS = (b"image/filename", b"image/source_id", b"filename", b"image/path", b"file_name", b"path", b"source_id")
# A map entry: the key, then a Feature that holds a BytesList that holds the value. Each level has a tag and a length.
_SHORT_VARINT = rb"[\x80-\xff]?[\x00-\x7f]"
_PATTERNS = [
    re.compile(re.escape(b"\n" + bytes([len(key)]) + key) + b"\x12%s\n%s\n(%s)" % ((_SHORT_VARINT,) * 3))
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
