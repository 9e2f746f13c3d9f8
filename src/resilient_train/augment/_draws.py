"""Random numbers. Each call of an op makes one draw, in the graph, for its image, mask and boxes together."""

import zlib
from typing import Optional

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor
from resilient_train.augment._arguments import is_whole


def uniform(op_name: str, count: int, seed: Optional[int]) -> Tensor:
    """``count`` numbers in [0, 1).

    The name is mixed into the seed. Otherwise a crop and a flip with one seed would draw the same numbers, and
    only the crops from one half of the image would be flipped.
    """
    if seed is not None:
        if not is_whole(seed, 0):
            raise ValueError("seed must be None or a Python integer of at least 0; got {!r}.".format(seed))
        seed = zlib.crc32("{} {}".format(op_name, seed).encode()) >> 1
    return tf.random_uniform([count], dtype=tf.float64, seed=seed)


def integers(op_name: str, most: Tensor, count: int, seed: Optional[int]) -> Tensor:
    """``count`` integers, each from 0 to its entry in ``most``, inclusive."""
    return tf.cast(uniform(op_name, count, seed) * tf.cast(tf.add(most, 1), tf.float64), tf.int32)
