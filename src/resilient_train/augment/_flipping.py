"""Flips."""

from typing import Any, Optional

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor, without_autograph
from resilient_train.augment import _draws
from resilient_train.augment._arguments import fraction
from resilient_train.augment._example import Example


@without_autograph
def random_flip(
    image: Tensor,
    *,
    left_right: float = 0.5,
    up_down: float = 0.0,
    mask: Tensor = None,
    boxes: Tensor = None,
    seed: Optional[int] = None,
) -> Any:
    """Flips each way with the probability given for it, independently. A probability of 1 always flips."""
    chances = [fraction("up_down", up_down), fraction("left_right", left_right)]
    with tf.name_scope("random_flip"):
        example = Example(image, mask, boxes)
        flips = _draws.uniform("random_flip", 2, seed) < chances
        axes = tf.cast(tf.where(flips)[:, 0], tf.int32)
        if boxes is not None:
            mirrored = 1 - tf.gather(example.boxes, [2, 3, 0, 1], axis=1)
            is_flipped = tf.tile(flips[None], [tf.shape(mirrored)[0], 2])
            boxes = tf.where(is_flipped, mirrored, example.boxes)
        return example.result([tf.reverse(layer, axes) for layer in example.layers], boxes, example.static_size)
