"""Decodes an image by its content, to one shape on every version of TensorFlow."""

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor, bytes_of, do_not_convert, static_shape
from resilient_train.augment import _formats
from resilient_train.augment._arguments import is_whole
from resilient_train.augment._bmp import decode_bmp
from resilient_train.augment._conditions import require
from resilient_train.augment._gif import first_frame

#: The weights of red, green and blue in grey (ITU-R BT.601). They sum to 2**16, so a grey pixel keeps its value.
_LUMA = [19595, 38470, 7471]
#: The byte of a PNG that gives the bits in a sample.
_PNG_DEPTH_AT = 24


@do_not_convert
def decode_image(contents: Tensor, channels: int = 3) -> Tensor:
    """Decodes a JPEG, PNG, GIF or BMP to uint8 ``[height, width, channels]``.

    ``channels`` is 1 for grey, 3 for RGB or 4 for RGBA, whatever the file holds. An animation gives its first
    frame. Any other content raises ``InvalidArgumentError`` at run time, and the message says what it is.
    """
    if not is_whole(channels, 1) or channels not in (1, 3, 4):
        raise ValueError("channels must be 1 (grey), 3 (RGB) or 4 (RGBA); got {!r}.".format(channels))
    with tf.name_scope("decode_image"):
        contents = tf.convert_to_tensor(contents)
        if contents.dtype != tf.string or static_shape(contents):
            raise ValueError(
                "contents must be one string, the bytes of a file; got {} of shape {}. Decode before batching.".format(
                    contents.dtype.name, static_shape(contents)
                )
            )
        data = bytes_of(contents)
        kind = _formats.identify(data)
        with tf.control_dependencies([require([_formats.is_decodable(data, kind)])]):
            kind = tf.identity(kind)

        def jpeg() -> Tensor:  # Always as RGB, the only form in which TensorFlow decodes CMYK.
            return _convert(tf.image.decode_jpeg(contents, channels=3), 3, channels)

        def png() -> Tensor:
            if channels == 4:
                return _mend_alpha(tf.image.decode_png(contents, channels=4), data[_PNG_DEPTH_AT : _PNG_DEPTH_AT + 1])
            return _convert(tf.image.decode_png(contents, channels=3), 3, channels)

        def gif() -> Tensor:
            return _convert(tf.image.decode_gif(first_frame(contents, data))[0], 3, channels)

        def bmp() -> Tensor:
            return _convert(decode_bmp(data), 4, channels)

        image = tf.cond(
            kind <= _formats.PNG,
            lambda: tf.cond(tf.equal(kind, _formats.JPEG), jpeg, png),
            lambda: tf.cond(tf.equal(kind, _formats.GIF), gif, bmp),
        )
        image.set_shape([None, None, channels])
        return image


def _mend_alpha(image: Tensor, depth: Tensor) -> Tensor:
    """Where a PNG has no alpha TensorFlow fills in ``2**depth - 1``, which below 8 bits is nearly transparent."""
    filler = tf.pow(2, tf.minimum(tf.reduce_sum(tf.cast(depth, tf.int32)), 8)) - 1
    is_filled = (filler < 255) & tf.reduce_all(tf.equal(tf.cast(image[:, :, 3], tf.int32), filler))
    return tf.cond(is_filled, lambda: _convert(image[:, :, :3], 3, 4), lambda: image)


def _convert(image: Tensor, present: int, wanted: int) -> Tensor:
    """RGB or RGBA, to the number of channels that is wanted."""
    if wanted == 1:
        weighted = tf.reduce_sum(tf.cast(image[:, :, :3], tf.int32) * _LUMA, 2)
        return tf.cast((weighted + 2**15) // 2**16, tf.uint8)[:, :, None]
    if wanted > present:
        return tf.pad(image, [[0, 0], [0, 0], [0, 1]], constant_values=tf.constant(255, tf.uint8))
    return image if wanted == present else image[:, :, :wanted]
