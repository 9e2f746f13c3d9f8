"""Tells from its first bytes what a file is."""

from resilient_train._tf import core, tf
from resilient_train._tf.image import Tensor
from resilient_train._tfrecord.image_signatures import IN_GRAPH
from resilient_train.augment._conditions import Condition, sentence

JPEG, PNG, GIF, BMP = range(4)

_LONGEST = max(len(signature) for signature, _ in IN_GRAPH)
_ANY = -1
_SHOWN_BYTES = 8


def identify(data: Tensor) -> Tensor:
    """The first row of the table that matches ``data``, a vector of bytes."""
    table = tf.constant(
        [[_ANY if byte == ord("?") else byte for byte in start.ljust(_LONGEST, b"?")] for start, _ in IN_GRAPH]
    )
    head = tf.concat([tf.cast(data[:_LONGEST], tf.int32), tf.fill([_LONGEST], _ANY)], 0)[:_LONGEST]
    matches = tf.reduce_all(tf.equal(table, head) | tf.equal(table, _ANY), 1)
    return tf.cast(core.where(matches)[0, 0], tf.int32)


def is_decodable(data: Tensor, kind: Tensor) -> Condition:
    def unsupported() -> Tensor:
        digits = tf.gather(["{:02x}".format(byte) for byte in range(256)], tf.cast(data[:_SHOWN_BYTES], tf.int32))
        return sentence(
            "it is {} ({} bytes, beginning {}). Only JPEG, PNG, GIF and BMP can be decoded; convert or replace it",
            tf.gather([description for _, description in IN_GRAPH], kind),
            tf.size(data),
            tf.reduce_join(digits, 0, separator=" "),
        )

    def explain() -> Tensor:
        reason = core.where(tf.size(data) > 0, unsupported(), "it is empty (0 bytes). Copy or download it again")
        return sentence("cannot decode the image: {}", reason)

    return Condition(kind <= BMP, explain)
