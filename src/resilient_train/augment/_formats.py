"""Tells from its first bytes what a file is."""

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor
from resilient_train.augment._conditions import Condition, sentence

JPEG, PNG, GIF, BMP = range(4)

#: How a file begins, with ? for any byte, and what it is. The first four rows are the formats above.
_SIGNATURES = [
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
_LONGEST = max(len(signature) for signature, _ in _SIGNATURES)
_ANY = -1
_SHOWN_BYTES = 8


def identify(data: Tensor) -> Tensor:
    """The first row of the table that matches ``data``, a vector of bytes."""
    table = tf.constant(
        [[_ANY if byte == ord("?") else byte for byte in start.ljust(_LONGEST, b"?")] for start, _ in _SIGNATURES]
    )
    head = tf.concat([tf.cast(data[:_LONGEST], tf.int32), tf.fill([_LONGEST], _ANY)], 0)[:_LONGEST]
    matches = tf.reduce_all(tf.equal(table, head) | tf.equal(table, _ANY), 1)
    return tf.cast(tf.where(matches)[0, 0], tf.int32)


def is_decodable(data: Tensor, kind: Tensor) -> Condition:
    def unsupported() -> Tensor:
        digits = tf.gather(["{:02x}".format(byte) for byte in range(256)], tf.cast(data[:_SHOWN_BYTES], tf.int32))
        return sentence(
            "it is {} ({} bytes, beginning {}). Only JPEG, PNG, GIF and BMP can be decoded; convert or replace it",
            tf.gather([description for _, description in _SIGNATURES], kind),
            tf.size(data),
            tf.reduce_join(digits, 0, separator=" "),
        )

    def explain() -> Tensor:
        reason = tf.where(tf.size(data) > 0, unsupported(), "it is empty (0 bytes). Copy or download it again")
        return sentence("cannot decode the image: {}", reason)

    return Condition(kind <= BMP, explain)
