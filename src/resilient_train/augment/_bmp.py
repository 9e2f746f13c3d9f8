"""Decodes BMP with plain tensor ops.

TensorFlow's own decoder refuses 1, 4 and 16 bits a pixel, and returns the indices of a palette as if they were grey.
"""

from resilient_train._tf import core, tf
from resilient_train._tf.image import Tensor
from resilient_train.augment._conditions import Condition, require, sentence

_FILE_HEADER_BYTES = 14
_HEAD_BYTES = 70  # Up to the end of the alpha mask.
_UNCOMPRESSED, _BIT_FIELDS = 0, 3
#: The red, green, blue and alpha bits of a pixel, where the file names none.
_MASKS_16 = [0x7C00, 0x3E0, 0x1F, 0]
_MASKS_32 = [0xFF0000, 0xFF00, 0xFF, 0]


def decode_bmp(data: Tensor) -> Tensor:
    """The bytes of a file as ``[height, width, 4]`` RGBA."""
    head = tf.pad(tf.cast(data[:_HEAD_BYTES], tf.int64), [[0, _HEAD_BYTES]])
    fields = _little_endian(tf.reshape(head[10:_HEAD_BYTES], [-1, 4]))
    start, header_bytes, width, signed_height, planes_and_bits, compression = tf.unstack(fields[:6], num=6)
    bits = planes_and_bits // 2**16
    is_top_down = signed_height >= 2**31
    height = core.where(is_top_down, 2**32 - signed_height, signed_height)
    row_bytes = (width * bits + 31) // 32 * 4
    length = tf.cast(tf.size(data), tf.int64)

    has_masks = tf.equal(compression, _BIT_FIELDS) & (tf.equal(bits, 16) | tf.equal(bits, 32))
    is_supported = Condition(
        (header_bytes >= 40)
        & tf.reduce_any(tf.equal(bits, [1, 2, 4, 8, 16, 24, 32]))
        & (tf.equal(compression, _UNCOMPRESSED) | has_masks),
        lambda: sentence(
            "cannot decode the image: it is a compressed, OS/2 or damaged BMP (header of {} bytes, {} bits a pixel, "
            "compression {}). Convert it to PNG",
            header_bytes,
            bits,
            compression,
        ),
    )
    is_complete = Condition(
        (width > 0) & (height > 0) & (height <= (length - start) // tf.maximum(row_bytes, 1)),
        lambda: sentence(
            "cannot decode the image: it is a truncated or damaged BMP, of height {} and width {} in {} bytes",
            height,
            width,
            length,
        ),
    )
    with tf.control_dependencies([require([is_supported, is_complete])]):
        start, palette_start, width, height, row_bytes, bits = (
            tf.cast(value, tf.int32)
            for value in (start, _FILE_HEADER_BYTES + header_bytes, width, height, row_bytes, bits)
        )
    rows = tf.reshape(data[start : start + height * row_bytes], [height, row_bytes])
    rows = tf.reverse(rows, tf.range(1 - tf.cast(is_top_down, tf.int32)))

    def direct() -> Tensor:
        pixels = tf.reshape(rows[:, : width * (bits // 8)], [height, width, bits // 8])
        own_masks = tf.concat([fields[11:14], fields[14:] * tf.cast(header_bytes >= 56, tf.int64)], 0)
        usual_masks = tf.gather(tf.constant([_MASKS_32, _MASKS_16], tf.int64), tf.cast(tf.equal(bits, 16), tf.int32))
        masks = core.where(tf.fill([4], has_masks), own_masks, usual_masks)
        return tf.cond(
            has_masks | tf.equal(bits, 16), lambda: _from_masks(pixels, masks), lambda: _from_bgr(pixels[:, :, :3])
        )

    return tf.cond(bits <= 8, lambda: _from_palette(rows, bits, width, data[palette_start:start]), direct)


def _little_endian(groups: Tensor) -> Tensor:
    """Reads the last axis, of up to four bytes, as one number."""
    weights = tf.constant([1, 2**8, 2**16, 2**24], tf.int64)[: tf.shape(groups)[-1]]
    return tf.reduce_sum(tf.cast(groups, tf.int64) * weights, -1)


def _from_bgr(pixels: Tensor) -> Tensor:
    return tf.pad(tf.reverse(pixels, [2]), [[0, 0], [0, 0], [0, 1]], constant_values=tf.constant(255, tf.uint8))


def _from_masks(pixels: Tensor, masks: Tensor) -> Tensor:
    values = tf.bitwise.bitwise_and(tf.tile(_little_endian(pixels)[:, :, None], [1, 1, 4]), masks)
    absent_alpha = tf.cast(tf.equal(masks, 0), tf.int64) * [0, 0, 0, 255]
    return tf.cast((values * 255 + masks // 2) // tf.maximum(masks, 1) + absent_alpha, tf.uint8)


def _from_palette(rows: Tensor, bits: Tensor, width: Tensor, palette: Tensor) -> Tensor:
    entries = tf.reshape(tf.pad(palette[:1024], [[0, 1024]])[:1024], [1, 256, 4])
    divisors = tf.pow(2, tf.range(8 - bits, -1, -bits))  # The leftmost pixel is in the highest bits of its byte.
    indices = tf.cast(rows, tf.int32)[:, :, None] // divisors % tf.pow(2, bits)
    return tf.gather(_from_bgr(entries[:, :, :3])[0], tf.reshape(indices, [tf.shape(rows)[0], -1])[:, :width])
