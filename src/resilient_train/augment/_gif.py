"""Cuts a GIF down to its first frame.

TensorFlow decodes every frame of an animation, and fails on later frames that store only what has changed.
"""

from typing import Tuple

from resilient_train._tf import core, tf
from resilient_train._tf.image import Tensor

_SCREEN_BYTES, _SCREEN_FLAGS_AT = 13, 10
_DESCRIPTOR_BYTES, _DESCRIPTOR_FLAGS_AT = 10, 9
_FRAME_MARKER, _TRAILER = 0x2C, ";"
#: Where the walk is: at the marker of a block, in the chunks of an extension or of the frame, or past the frame.
_AT_MARKER, _IN_EXTENSION, _IN_FRAME, _DONE = range(4)
#: The length of the colour table that each value of a flags byte announces.
_TABLE_BYTES = [3 * 2 ** (flags % 8 + 1) if flags >= 0x80 else 0 for flags in range(256)]


def first_frame(contents: Tensor, data: Tensor) -> Tensor:
    """A GIF of one frame. If the first frame has no end, the file as it is, for the decoder to refuse."""
    length = tf.size(data)
    padded = tf.pad(tf.cast(data, tf.int32), [[0, _SCREEN_BYTES]])

    def table_bytes(flags_at: Tensor) -> Tensor:
        return tf.gather(_TABLE_BYTES, tf.gather(padded, flags_at))

    def advance(position: Tensor, state: Tensor) -> Tuple[Tensor, Tensor]:
        byte = tf.gather(padded, position)
        at_marker, is_frame = tf.equal(state, _AT_MARKER), tf.equal(byte, _FRAME_MARKER)
        head_bytes = core.where(is_frame, _DESCRIPTOR_BYTES + 1 + table_bytes(position + _DESCRIPTOR_FLAGS_AT), 2)
        entered = core.where(is_frame, _IN_FRAME, _IN_EXTENSION)
        after_chunk = core.where(byte > 0, state, core.where(tf.equal(state, _IN_FRAME), _DONE, _AT_MARKER))
        return position + core.where(at_marker, head_bytes, 1 + byte), core.where(at_marker, entered, after_chunk)

    end, state = tf.while_loop(
        lambda position, state: (position < length) & (state < _DONE),
        advance,
        [_SCREEN_BYTES + table_bytes(_SCREEN_FLAGS_AT), _AT_MARKER],
        back_prop=False,
    )
    return core.where(tf.equal(state, _DONE), tf.string_join([core.substr(contents, 0, end), _TRAILER]), contents)
