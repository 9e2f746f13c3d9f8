"""What the header of an encoded image states, in graph ops that decode no pixel."""

from typing import NamedTuple

from resilient_train._tf import core, tf
from resilient_train._tf.image import Tensor, bytes_of
from resilient_train.augment import _formats
from resilient_train.augment._conditions import Condition, first_false, require, sentence

#: An image that declares more is refused undecoded. As RGB this is 512 MiB, where TensorFlow's JPEG decoder gives up.
MAX_PIXELS = 2**29 // 3
TOO_LARGE = "the image declares height {} and width {}, more than the limit of {} pixels, and is not decoded"

_HEAD_BYTES = 32
#: For each format, the height and the width as (the place of the lowest byte, the step to the next, the count).
_SIDES = {
    _formats.PNG: ((23, -1, 4), (19, -1, 4)),
    _formats.GIF: ((8, 1, 2), (6, 1, 2)),
    _formats.BMP: ((22, 1, 4), (18, 1, 4)),
}
_BMP_BITS_AT = 28

_EXIF_MARKER = b"Exif\0\0"
#: The marker is looked for this far. It comes first in a JPEG, or after a short JFIF segment.
_EXIF_WITHIN = 512
_SEGMENT_BYTES = 1 << 16
_ORIENTATION_TAG = 0x0112
_ENTRY_BYTES = 12


class Header(NamedTuple):
    #: ``JPEG``, ``PNG``, ``GIF`` or ``BMP`` of ``augment._formats``.
    format: Tensor
    #: int64 ``[height, width]``. It depends on the check against the limit.
    size: Tensor
    #: Meaningful for a BMP only.
    bits_per_pixel: Tensor


def read_header(contents: Tensor, max_pixels: int = MAX_PIXELS) -> Header:
    """Raises ``InvalidArgumentError`` at run time for another format, a broken JPEG header, or too many pixels."""
    head = _first_bytes(contents, _HEAD_BYTES)
    kind = _formats.identify(head)
    decodable = Condition(kind <= _formats.BMP, lambda: _formats.is_decodable(bytes_of(contents), kind).explain())
    with tf.control_dependencies([require([decodable])]):
        kind = tf.identity(kind)

    def from_fixed_places() -> Tensor:
        weights = [[[0] * _HEAD_BYTES, [0] * _HEAD_BYTES] for _ in range(_formats.BMP + 1)]
        for row, sides in _SIDES.items():
            for axis, (lowest, step, count) in enumerate(sides):
                for index in range(count):
                    weights[row][axis][lowest + step * index] = 256**index
        sides = tf.reduce_sum(tf.gather(tf.constant(weights, tf.int64), kind) * tf.cast(head, tf.int64), 1)
        return tf.minimum(sides, 2**32 - sides)  # A BMP that is stored top down has a negative height.

    size = tf.cond(
        tf.equal(kind, _formats.JPEG), lambda: tf.image.extract_jpeg_shape(contents, tf.int64)[:2], from_fixed_places
    )
    is_within_limit = Condition(
        tf.reduce_prod(size) <= min(max_pixels, 2**62),
        lambda: sentence(TOO_LARGE, size[0], size[1], "{:,}".format(max_pixels)),
    )
    with tf.control_dependencies([require([is_within_limit])]):
        return Header(kind, tf.identity(size), tf.cast(head[_BMP_BITS_AT], tf.int32))


def exif_orientation(contents: Tensor) -> Tensor:
    """The EXIF orientation of a JPEG, as int64. 1 is upright or not stated; 2 to 8 make viewers flip or turn it."""
    start = _first_bytes(contents, _EXIF_WITHIN + len(_EXIF_MARKER))
    windows = tf.gather(start, [[at + index for index in range(len(_EXIF_MARKER))] for at in range(_EXIF_WITHIN)])
    at = first_false(tf.reduce_any(tf.not_equal(tf.cast(windows, tf.int32), list(_EXIF_MARKER)), 1))

    def from_first_directory() -> Tensor:
        tiff = _first_bytes(contents, _EXIF_WITHIN + 2 * _SEGMENT_BYTES)[at + len(_EXIF_MARKER) :]
        is_big_endian = tf.cast(tf.equal(tf.cast(tiff[0], tf.int32), ord("M")), tf.int32)
        weights = tf.gather([[1, 256], [256, 1]], is_big_endian)

        def shorts(places: Tensor) -> Tensor:
            return tf.reduce_sum(tf.cast(tf.gather(tiff, places[..., None] + [0, 1]), tf.int32) * weights, -1)

        directory = shorts(4 + 2 * is_big_endian)  # Within a segment, the upper half of an offset is zero.
        entries = directory + 2 + _ENTRY_BYTES * tf.range(tf.minimum(shorts(directory), 256))
        value = tf.reduce_sum(shorts(entries + 8) * tf.cast(tf.equal(shorts(entries), _ORIENTATION_TAG), tf.int32))
        return tf.cast(core.where((value > 1) & (value <= 8), value, 1), tf.int64)

    return tf.cond(at < _EXIF_WITHIN, from_first_directory, lambda: tf.constant(1, tf.int64))


def _first_bytes(contents: Tensor, count: int) -> Tensor:
    """Exactly ``count`` bytes as uint8, filled up with zeros."""
    head = core.substr(tf.cond(tf.equal(contents, ""), lambda: tf.constant(b"\0"), lambda: contents), 0, count)
    data = tf.reshape(tf.decode_raw(head, tf.uint8), [-1])
    return tf.concat([data, tf.zeros([count - tf.size(data)], tf.uint8)], 0)
