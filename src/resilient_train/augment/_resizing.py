"""The ops that scale an image and keep its aspect ratio."""

import math
from typing import Any, Optional

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor, resize_bilinear, without_autograph
from resilient_train.augment import _draws
from resilient_train.augment._arguments import Limit, pair, positive
from resilient_train.augment._example import Example


@without_autograph
def resize_to_fit(
    image: Tensor,
    size: Optional[Limit] = None,
    *,
    area: Optional[float] = None,
    mask: Tensor = None,
    boxes: Tensor = None,
) -> Any:
    """Scales up or down, to the largest size that fits in ``size``. No side becomes shorter than one pixel.

    A side of ``size`` may be None: ``(32, None)`` makes every image 32 pixels high. ``area`` limits height times
    width, to within the rounding of each side. The image is interpolated bilinearly and keeps its dtype. The mask
    takes the nearest pixel and ends at the size of the image; it may start as a scaled copy.
    """
    limits = [side or math.inf for side in pair("size", size, allow_none=True)]
    pixels = math.inf if area is None else positive("area", area)
    if min(*limits, pixels) == math.inf:
        raise ValueError("resize_to_fit needs a limit. Give a size with at least one side, or an area.")
    with tf.name_scope("resize_to_fit"):
        example = Example(image, mask, boxes, scaled_mask=True)
        sides = tf.cast(example.size, tf.float64)
        scale = tf.minimum(
            tf.reduce_min(tf.constant(limits, tf.float64) / sides), tf.sqrt(pixels / tf.reduce_prod(sides))
        )
        return _scale(example, scale)


@without_autograph
def random_scale(
    image: Tensor,
    min_scale: float,
    max_scale: float,
    *,
    mask: Tensor = None,
    boxes: Tensor = None,
    seed: Optional[int] = None,
) -> Any:
    """Scales both sides by one factor, uniform between the two limits. Otherwise like ``resize_to_fit``."""
    low, high = positive("min_scale", min_scale), positive("max_scale", max_scale)
    if low > high:
        raise ValueError("min_scale ({}) must not be above max_scale ({}). Swap them.".format(low, high))
    with tf.name_scope("random_scale"):
        example = Example(image, mask, boxes, scaled_mask=True)
        return _scale(example, low + (high - low) * _draws.uniform("random_scale", 1, seed)[0])


def _scale(example: Example, scale: Tensor) -> Any:
    size = tf.maximum(tf.cast(tf.cast(example.size, tf.float64) * scale + 0.5, tf.int32), 1)
    image, *masks = example.layers
    layers = [_interpolate(image, size)] + [_nearest(mask, size) for mask in masks]
    return example.result(layers, example.boxes, [None, None])


def _interpolate(image: Tensor, size: Tensor) -> Tensor:
    if image.dtype == tf.bool:
        return _nearest(image, size)
    resized = resize_bilinear(image, size)
    return tf.cast(resized if image.dtype.is_floating else tf.floor(resized + 0.5), image.dtype)


def _nearest(layer: Tensor, size: Tensor) -> Tensor:
    """Takes the pixel under the centre of each new one. Integer arithmetic keeps that exact for every dtype."""
    for axis in (0, 1):
        old, new = tf.cast(tf.shape(layer)[axis], tf.int64), tf.cast(size[axis], tf.int64)
        layer = tf.gather(layer, (2 * tf.cast(tf.range(size[axis]), tf.int64) + 1) * old // (2 * new), axis=axis)
    return layer
