"""An image with its mask and boxes: what every geometric op takes apart, and puts together again."""

import zlib
from typing import Any, List, Optional, Sequence

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor
from resilient_train.augment._arguments import is_whole
from resilient_train.augment._boxes import TOLERANCE, as_boxes, box_conditions, clip_boxes, rows_of
from resilient_train.augment._conditions import Picture, require


class Example:
    """The checked inputs of an op, in one form.

    Attributes:
        layers: The image and then the mask, if there is one, both of rank 3.
        size: The height and width of the image.
        static_size: The same, with None for a side that is known only at run time.
        boxes: ``[count, 4]`` within [0, 1], or None.
    """

    def __init__(self, image: Tensor, mask: Tensor, boxes: Tensor, scaled_mask: bool = False) -> None:
        self._pictures = [Picture("image", image)] + ([] if mask is None else [Picture("mask", mask)])
        first = self._pictures[0]
        conditions = [picture.is_usable() for picture in self._pictures]
        conditions += [picture.matches(first, scaled_mask) for picture in self._pictures[1:]]
        if boxes is not None:
            boxes = as_boxes(boxes)
            conditions += box_conditions(boxes, TOLERANCE)  # Or clipping would hide boxes that are in pixels.
        self._box_count = None if boxes is None or not boxes.shape.ndims else boxes.shape.as_list()[0]
        with tf.control_dependencies([require(conditions)]):
            self.layers = [_with_channels(picture) for picture in self._pictures]
            self.size = tf.identity(first.size)
            self.boxes = None if boxes is None else clip_boxes(rows_of(boxes))
        self.static_size: List[Optional[int]] = first.static[:2] if first.static else [None, None]

    def result(
        self, layers: Sequence[Tensor], boxes: Tensor, static_size: Sequence[Optional[int]], stacked: bool = False
    ) -> Any:
        """What an op returns: the image alone or a tuple, each part with the rank that it came with.

        With ``stacked``, each part has one more axis in front.
        """
        front: List[Optional[int]] = [None] if stacked else []
        parts = []
        for index, picture in enumerate(self._pictures):
            layer = layers[index]
            part = tf.reshape(layer, tf.concat([tf.shape(layer)[:-1], picture.shape[2:]], 0))
            if picture.static is not None:
                part.set_shape(front + list(static_size) + picture.static[2:])
            parts.append(part)
        if boxes is not None:
            boxes.set_shape(front + [self._box_count, 4])
            parts.append(boxes)
        return parts[0] if len(parts) == 1 else tuple(parts)


def _with_channels(picture: Picture) -> Tensor:
    return tf.reshape(picture.tensor, [picture.size[0], picture.size[1], picture.channels])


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
