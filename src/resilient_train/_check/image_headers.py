"""What a JPEG or a PNG says of itself, read without a decoder.

This never rejects an image. One that it cannot follow goes to TensorFlow's decoders, and they decide.
"""

import struct
import zlib
from typing import List, NamedTuple, Optional

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PNG_HEADER = struct.Struct(">IIBBBBB")
_CHUNK_START = struct.Struct(">I4s")
_PALETTE = 3
#: For each colour type, the samples that a pixel is stored as and the bits that one may have.
_PNG_TYPES = {0: (1, (1, 2, 4, 8, 16)), 2: (3, (8, 16)), _PALETTE: (1, (1, 2, 4, 8)), 4: (2, (8, 16)), 6: (4, (8, 16))}
_PNG_FILTERS = bytes(range(5))
#: Well within the limits that libpng and TensorFlow have.
_MAX_SIDE, _MAX_PIXELS, _MAX_OTHER_CHUNK_BYTES = 1 << 16, 1 << 26, 1 << 20

_JPEG_FRAME = struct.Struct(">BHHB")
_JPEG_FRAME_MARKERS = b"\xc0\xc1\xc2"
_JPEG_TABLE_MARKERS = b"\xc4\xdb\xdd\xfe" + bytes(range(0xE0, 0xF0))


class ImageHeader(NamedTuple):
    height: int
    width: int
    #: As TensorFlow decodes it when it is given no number of channels.
    channels: int
    bits: int


def header_of(data: bytes, start: int = 0) -> Optional[ImageHeader]:
    """Of the image that begins at ``start``."""
    try:
        if data.startswith(b"\xff\xd8", start):
            return _jpeg_header(data, start + 2)
        if data.startswith(_PNG_START, start):
            width, height, bits, colour, *_ = _PNG_HEADER.unpack_from(data, start + len(_PNG_START))
            return ImageHeader(height, width, 3 if colour == _PALETTE else _PNG_TYPES[colour][0], bits)
    except (struct.error, LookupError):
        pass
    return None


def _jpeg_header(data: bytes, at: int) -> Optional[ImageHeader]:
    while data[at] == 0xFF and data[at + 1] in _JPEG_TABLE_MARKERS:
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    if data[at] != 0xFF or data[at + 1] not in _JPEG_FRAME_MARKERS:
        return None
    bits, height, width, components = _JPEG_FRAME.unpack_from(data, at + 4)
    return ImageHeader(height, width, min(components, 3), bits)


def is_plainly_valid_png(data: bytes) -> bool:
    """Checks every checksum, and the length and the filter of every row. Undoing the filters cannot fail."""
    try:
        return data.startswith(_PNG_START) and _has_valid_rows(data)
    except (struct.error, zlib.error, LookupError):
        return False


def _has_valid_rows(data: bytes) -> bool:
    width, height, bits, colour, *methods = _PNG_HEADER.unpack_from(data, len(_PNG_START))
    samples, depths = _PNG_TYPES[colour]
    if any(methods) or bits not in depths or max(width, height) > _MAX_SIDE or not 0 < width * height <= _MAX_PIXELS:
        return False
    stream = b"".join(_image_chunks(data, colour == _PALETTE))
    row_bytes = 1 + (width * samples * bits + 7) // 8
    size = row_bytes * height
    if 256 << (stream[0] >> 4) < min(size, 1 << zlib.MAX_WBITS):  # libpng keeps no more than this window.
        return False
    inflater = zlib.decompressobj()
    rows = inflater.decompress(stream, size + 1)
    is_whole = inflater.eof and not inflater.unused_data and len(rows) == size
    return is_whole and not rows[::row_bytes].translate(None, _PNG_FILTERS)


def _image_chunks(data: bytes, has_palette: bool) -> List[memoryview]:
    """The compressed rows. It is empty unless all chunks are intact and in their order."""
    view, at, order, parts = memoryview(data), 8, [b""], []
    while order[-1] != b"IEND":
        length, name = _CHUNK_START.unpack_from(data, at)
        end = at + 8 + length
        if zlib.crc32(view[at + 4 : end]) != struct.unpack_from(">I", data, end)[0]:
            return []
        if name == b"IDAT":
            parts.append(view[at + 8 : end])
        elif not name.isalpha() or length > _MAX_OTHER_CHUNK_BYTES:
            return []
        elif name == b"PLTE" and (length % 3 or not 0 < length <= 768):
            return []
        if not name == order[-1] == b"IDAT":
            order.append(name)
        at = end + 4
    critical = [name for name in order if name[:1].isupper()]
    return parts if critical == [b"IHDR", *[b"PLTE"] * has_palette, b"IDAT", b"IEND"] else []
