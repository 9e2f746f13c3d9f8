"""How image files begin. Each use needs another strictness, so the forms stand side by side."""

import re

#: For ops, which have no regular expressions: ? is any byte. TensorFlow decodes the first four rows, in this order.
IN_GRAPH = [
    (b"\xff\xd8\xff", "a JPEG image"),
    (b"\x89PNG\r\n\x1a\n", "a PNG image"),
    (b"GIF8?a", "a GIF image"),
    (b"BM?????????????\0\0\0", "a BMP image"),
    (b"RIFF????WEBP", "a WebP image"),
    (b"II*\0", "a TIFF image"),
    (b"MM\0*", "a TIFF image"),
    (b"II+\0", "a TIFF image"),
    (b"MM\0+", "a TIFF image"),
    (b"????ftypavi", "an AVIF image"),
    (b"????ftyphei", "a HEIC image"),
    (b"\0\0\0\x0cjP  ", "a JPEG 2000 image"),
    (b"%PDF", "a PDF document"),
    (b"version https://git-lfs", "a Git LFS pointer"),
    (b"<", "HTML or XML text"),
    (b"", "of an unknown format"),
]
#: For naming a whole file.
FILES = (
    (rb"\xff\xd8\xff", "a JPEG image"),
    (rb"\x89PNG\r\n", "a PNG image"),
    (rb"GIF8[79]a", "a GIF image"),
    (rb"(?s)BM.{4}\0\0\0\0.{5}\0\0\0", "a BMP image"),
    (rb"(?s)RIFF.{4}WEBP", "a WebP image"),
    (rb"II\*\0|MM\0\*", "a TIFF image"),
)
#: For a feature that may as well hold raw pixels, which must not match by chance.
IMAGE_START = re.compile(rb"(?s)\xff\xd8\xff[\xc0-\xfe]|\x89PNG\r\n|GIF8[79]a|BM.{4}\0{4}.{5}\0{3}")
#: For what is known to be an image already.
MEDIA_TYPES = {b"\xff\xd8\xff": "image/jpeg", b"\x89PNG": "image/png", b"GIF8": "image/gif", b"BM": "image/bmp"}
#: By the first three bytes, the two formats that have a decoder of their own.
FORMATS = {b"\xff\xd8\xff": "JPEG", b"\x89PN": "PNG"}
