"""Crops, flips and resizes an image together with its mask and its boxes."""

import math
from typing import Any, Optional

from resilient_train._tf import core, tf
from resilient_train._tf.image import Tensor, do_not_convert, resize_bilinear
from resilient_train.augment import _example
from resilient_train.augment._arguments import Limit, Size, fraction, pair, positive
from resilient_train.augment._boxes import reframe
from resilient_train.augment._example import Example
from resilient_train.augment._padding import add_border


@do_not_convert
def random_crop(
    image: Tensor,
    size: Size,
    *,
    mode: str = "CONSTANT",
    fill: float = 0,
    mask_fill: float = 0,
    mask: Tensor = None,
    boxes: Tensor = None,
    seed: Optional[int] = None,
) -> Any:
    """Cuts a window of exactly ``size`` at a random place.

    Along a side that is too short, the whole image lands at a random place in the window, and the rest is padded
    as in ``random_padding``. Boxes are clipped to the window and never dropped: see ``has_area``.
    """
    window = pair("size", size)
    with tf.name_scope("random_crop"):
        example = Example(image, mask, boxes)
        spare = example.size - window
        corner = tf.minimum(spare, 0) + _example.integers("random_crop", tf.abs(spare), 2, seed)
        before, after = tf.maximum(-corner, 0), tf.maximum(corner - spare, 0)
        begin = tf.concat([corner + before, [0]], 0)
        extent = tf.concat([tf.minimum(example.size, window), [-1]], 0)
        example.layers = [tf.slice(layer, begin, extent) for layer in example.layers]  # First, to pad less.
        if boxes is not None:
            boxes = reframe(example.boxes, example.size, corner, window)
        return example.result(add_border(example, before, after, mode, fill, mask_fill), boxes, window)


@do_not_convert
def extract_patches(
    image: Tensor,
    size: Size,
    stride: Optional[Size] = None,
    *,
    mode: str = "CONSTANT",
    fill: float = 0,
    mask_fill: float = 0,
    mask: Tensor = None,
    boxes: Tensor = None,
) -> Any:
    """Cuts the image into patches of ``size``, row by row, and stacks them on a new first axis.

    Patches start ``stride`` apart (by default ``size``), and the last of each row and column is moved back to end
    at the edge. An image smaller than a patch is padded as in ``pad_to_size``, so there is always a patch.
    Boxes come back as ``[patches, count, 4]``: every box, clipped to each patch.
    """
    window = pair("size", size)
    step = window if stride is None else pair("stride", stride)
    with tf.name_scope("extract_patches"):
        example = Example(image, mask, boxes)
        layers = add_border(example, [0, 0], tf.maximum(window - example.size, 0), mode, fill, mask_fill)
        last = tf.maximum(example.size - window, 0)
        tops, lefts = (tf.minimum(tf.range(0, last[axis] + step[axis], step[axis]), last[axis]) for axis in (0, 1))
        rows, columns = tops[:, None] + tf.range(window[0]), lefts[:, None] + tf.range(window[1])
        patches = []
        for layer in layers:
            grid = tf.gather(tf.gather(layer, rows), columns, axis=2)  # [tops, height, lefts, width, channels]
            patches.append(tf.reshape(tf.transpose(grid, [0, 2, 1, 3, 4]), [-1, *window, tf.shape(layer)[2]]))
        if boxes is not None:
            corners = tf.reshape(tf.stack(tf.meshgrid(tops, lefts, indexing="ij"), -1), [-1, 1, 2])
            boxes = reframe(example.boxes, example.size, corners, window)
        return example.result(patches, boxes, window, stacked=True)


@do_not_convert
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
        flips = _example.uniform("random_flip", 2, seed) < chances
        axes = tf.cast(core.where(flips)[:, 0], tf.int32)
        if boxes is not None:
            mirrored = 1 - tf.gather(example.boxes, [2, 3, 0, 1], axis=1)
            is_flipped = tf.tile(flips[None], [tf.shape(mirrored)[0], 2])
            boxes = core.where(is_flipped, mirrored, example.boxes)
        return example.result([tf.reverse(layer, axes) for layer in example.layers], boxes, example.static_size)


@do_not_convert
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


@do_not_convert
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
        return _scale(example, low + (high - low) * _example.uniform("random_scale", 1, seed)[0])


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
