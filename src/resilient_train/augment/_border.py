"""Adds a border to an image and to its mask."""

from typing import List

import numpy as np

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor
from resilient_train.augment._arguments import padding_mode
from resilient_train.augment._example import Example
from resilient_train.augment._reflection import reflect


def add_border(
    example: Example, before: Tensor, after: Tensor, mode: str, fill: float, mask_fill: float
) -> List[Tensor]:
    """The layers of ``example``, with ``before`` rows and columns at the top left and ``after`` opposite them."""
    mode = padding_mode(mode)
    paddings = tf.concat([tf.stack([before, after], 1), [[0, 0]]], 0)
    paddings.set_shape([3, 2])
    if mode != "CONSTANT":
        return [reflect(layer, paddings, mode) for layer in example.layers]
    fills = [("fill", fill), ("mask_fill", mask_fill)]
    return [
        tf.pad(layer, paddings, constant_values=_fill_value(*fills[index], dtype=layer.dtype))
        for index, layer in enumerate(example.layers)
    ]


def _fill_value(name: str, value: float, dtype: Tensor) -> Tensor:
    """Refuses what a cast would change, such as an ignore label of -1 in a uint8 mask."""
    try:
        cast = np.array(value).astype(dtype.as_numpy_dtype)
        fits = cast.ndim == 0 and (dtype.is_floating or cast == value)
    except (TypeError, ValueError, OverflowError):
        fits = False
    if not fits:
        raise ValueError("{} must be one Python number that {} can hold; got {!r}.".format(name, dtype.name, value))
    return tf.constant(cast, dtype)
