"""Puts other boxes into a serialized ``tf.Example``, in the graph."""

from typing import List

from resilient_train._tf import VERSION, tf
from resilient_train._tf.image import Tensor

#: In the order of a box's columns.
BOX_KEYS = tuple("image/object/bbox/" + name for name in ("ymin", "xmin", "ymax", "xmax"))

#: Every length is written as a varint of this many bytes, so that the size of each wrapper is known beforehand.
_LENGTH_BYTES = 4
_FIRST_FIELD, _SECOND_FIELD = b"\x0a", b"\x12"


def with_boxes(serialized: Tensor, boxes: Tensor) -> Tensor:
    """The record with ``boxes``, float32 ``[count, 4]``. The old lists stay, as ``image/object/orig/xmin`` and so on.

    Serialized messages that follow each other are read as one, so the new lists are simply appended.
    """
    if VERSION >= (1, 12):  # The later of two equal keys would win, but with a line in the log each time.
        serialized = tf.regex_replace(serialized, r"(\n\x16image/object/)bbox(/[xy]m(?:in|ax)\x12)", r"\1orig\2")
    floats = _as_strings(tf.reshape(tf.bitcast(tf.transpose(boxes), tf.uint8), [len(BOX_KEYS), -1]))
    key_bytes = 2 + len(BOX_KEYS[0])
    wrapper = 1 + _LENGTH_BYTES
    extras = [key_bytes + 4 * wrapper, key_bytes + 3 * wrapper, 2 * wrapper, wrapper, 0]
    features, entry, feature, float_list, values = _varints(4 * tf.shape(boxes)[0] + extras)
    keys = [_FIRST_FIELD + bytes([len(key)]) + key.encode() for key in BOX_KEYS]
    examples = tf.string_join(
        [_FIRST_FIELD, features, _FIRST_FIELD, entry, keys, _SECOND_FIELD, feature]
        + [_SECOND_FIELD, float_list, _FIRST_FIELD, values, floats]
    )
    return tf.string_join([serialized, tf.reduce_join(examples, 0)])


def _varints(numbers: Tensor) -> List[Tensor]:
    digits = numbers[:, None] // [128**index for index in range(_LENGTH_BYTES)] % 128
    return tf.unstack(_as_strings(digits + ([128] * (_LENGTH_BYTES - 1) + [0])))


def _as_strings(rows: Tensor) -> Tensor:
    """Each row of byte values as one string."""
    return tf.reduce_join(tf.gather([bytes([value]) for value in range(256)], tf.cast(rows, tf.int32)), 1)
