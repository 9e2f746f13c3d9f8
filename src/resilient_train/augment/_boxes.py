"""Normalised ``[ymin, xmin, ymax, xmax]`` boxes: the conditions on them, and how they move."""

from typing import Any, List

from resilient_train._tf import core, tf
from resilient_train._tf.image import Tensor, do_not_convert, static_shape
from resilient_train.augment._conditions import Condition, first_false, listed, sentence

#: How far outside [0, 1] a coordinate may be through rounding: one pixel in a hundred.
TOLERANCE = 0.01
#: A coordinate above this is taken for a count of pixels. It changes only the advice.
_PIXELS_FROM = 2.0
#: An edge this many pixels from the border of a window is on it, so that rounding leaves no sliver of a box.
_SLIVER_PIXELS = 0.01


@do_not_convert
def clip_boxes(boxes: Tensor) -> Tensor:
    """Clips coordinates to [0, 1]. Validate first: this would also flatten boxes that are in pixels."""
    return tf.clip_by_value(as_boxes(boxes, batched=True), 0.0, 1.0)


@do_not_convert
def has_area(boxes: Tensor) -> Tensor:
    """One bool for each box: False for a box that a crop has left out.

    The ops never drop a box, so that boxes stay paired with their labels. Drop both with this::

        keep = has_area(boxes)
        boxes, labels = tf.boolean_mask(boxes, keep), tf.boolean_mask(labels, keep)
    """
    ymin, xmin, ymax, xmax = tf.unstack(as_boxes(boxes, batched=True), num=4, axis=-1)
    return (ymax > ymin) & (xmax > xmin)


def as_boxes(value: Any, batched: bool = False) -> Tensor:
    """``value`` as a floating-point tensor. An empty list is no boxes."""
    boxes = tf.convert_to_tensor(value)
    shape = static_shape(boxes)
    if shape == [0]:
        boxes = tf.reshape(boxes, [0, 4])
    elif shape is not None and (len(shape) < 2 or (len(shape) > 2 and not batched) or shape[-1] not in (None, 4)):
        raise ValueError("boxes must have shape [count, 4], in rows of [ymin, xmin, ymax, xmax]; got {}.".format(shape))
    return boxes if boxes.dtype in (tf.float32, tf.float64) else tf.cast(boxes, tf.float32)


def rows_of(boxes: Tensor) -> Tensor:
    """``boxes`` as ``[count, 4]``. Never fails, even on a shape that ``box_conditions`` rejects."""
    count = tf.size(boxes) // 4
    return tf.reshape(tf.reshape(boxes, [-1])[: count * 4], [count, 4])


def box_conditions(boxes: Tensor, tolerance: float) -> List[Condition]:
    shape, rows = tf.shape(boxes), rows_of(boxes)
    is_table = tf.equal(tf.size(shape), 2) & tf.reduce_all(tf.equal(shape[1:], 4))

    rules = [
        (tf.is_finite(rows), "a coordinate is NaN or infinite"),
        (rows <= _PIXELS_FROM, "it seems to be in pixels; divide y by the height and x by the width"),
        ((rows >= -tolerance) & (rows <= 1 + tolerance), "a coordinate is outside [0, 1]"),
        (rows[:, :2] <= rows[:, 2:], "a minimum is above its maximum"),
    ]
    obeys = tf.stack([tf.reduce_all(is_good, 1) for is_good, _ in rules], 1)  # [count, rules]

    def explain() -> Tensor:
        is_good = tf.reduce_all(obeys, 1)
        index, rule = first_false(is_good), first_false(tf.reshape(obeys, [-1])) % len(rules)
        return sentence(
            "box {} is {} as [ymin, xmin, ymax, xmax]: {} (bad boxes: {} of {})",
            index,
            listed(tf.reshape(rows[index : index + 1], [-1])),
            tf.gather([fault for _, fault in rules], rule),
            tf.reduce_sum(1 - tf.cast(is_good, tf.int32)),
            tf.size(is_good),
        )

    return [
        Condition(
            is_table | (tf.equal(tf.size(shape), 1) & tf.equal(tf.size(boxes), 0)),
            lambda: sentence("boxes have shape {}, but must be [count, 4]", listed(shape)),
        ),
        Condition(tf.reduce_all(obeys), explain),
    ]


def reframe(boxes: Tensor, old_size: Tensor, corner: Tensor, size: Tensor) -> Tensor:
    """The boxes as seen in a window of ``size`` pixels, whose top left ``corner`` may be outside the image.

    Corners of shape ``[windows, 1, 2]`` give boxes of shape ``[windows, count, 4]``.
    """
    old_size, corner, size = (tf.cast(tf.concat([yx, yx], -1), boxes.dtype) for yx in (old_size, corner, size))
    pixels = boxes * old_size - corner
    moved = core.where(pixels < _SLIVER_PIXELS, tf.zeros_like(pixels), pixels / size)
    return core.where(pixels > size - _SLIVER_PIXELS, tf.ones_like(pixels), moved)
