"""Checks an example, as a predicate or as an assertion."""

from typing import Any, List, Mapping, Optional, Tuple

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor, do_not_convert
from resilient_train.augment._arguments import Limit, fraction, is_whole, pair
from resilient_train.augment._boxes import TOLERANCE, as_boxes, box_conditions, rows_of
from resilient_train.augment._conditions import Condition, Picture, all_hold, listed, require, sentence

_COORDINATES = ("ymin", "xmin", "ymax", "xmax")


@do_not_convert
def is_valid(
    image: Tensor = None,
    *,
    min_size: Optional[Limit] = None,
    max_size: Optional[Limit] = None,
    channels: Optional[int] = None,
    mask: Tensor = None,
    scaled_mask: bool = False,
    boxes: Any = None,
    labels: Any = None,
    box_tolerance: float = TOLERANCE,
) -> Tensor:
    """A scalar bool for ``Dataset.filter``: whether ``assert_valid`` would pass. Bad data never makes it fail."""
    with tf.name_scope("is_valid"):
        conditions = _picture_conditions(image, min_size, max_size, channels, mask, scaled_mask)
        return all_hold(_not_empty(conditions + _annotation_conditions(boxes, labels, box_tolerance)))


@do_not_convert
def assert_valid(
    image: Tensor = None,
    *,
    min_size: Optional[Limit] = None,
    max_size: Optional[Limit] = None,
    channels: Optional[int] = None,
    mask: Tensor = None,
    scaled_mask: bool = False,
    boxes: Any = None,
    labels: Any = None,
    box_tolerance: float = TOLERANCE,
) -> Tensor:
    """A scalar True that, on a bad example, raises ``InvalidArgumentError`` with the first fault and its values.

    Return it from the ``validate`` function of ``guard_input_fn``, or pass it to ``tf.control_dependencies``.

    Args:
        image: Must have rank 2 or 3, and at least one pixel.
        min_size: The least ``(height, width)``, or one number for both. None for a side is no limit.
        max_size: The greatest, likewise.
        channels: The number of channels. An image of rank 2 has one.
        mask: Must have the height and width of the image.
        scaled_mask: Accept a mask of any size that has the aspect ratio of the image, to within a pixel.
        boxes: ``[count, 4]``, or a dict of the four lists ``ymin``, ``xmin``, ``ymax`` and ``xmax``. They must be
            finite and in [0, 1], with no minimum above its maximum. No boxes is valid.
        labels: A list that must have one entry for each box, or a dict of such lists by name. These lists, and
            those in ``boxes``, may be the sparse tensors that ``VarLenFeature`` gives.
        box_tolerance: How far outside [0, 1] a coordinate may be. ``clip_boxes`` removes that overshoot.
    """
    with tf.name_scope("assert_valid"):
        conditions = _picture_conditions(image, min_size, max_size, channels, mask, scaled_mask)
        return require(_not_empty(conditions + _annotation_conditions(boxes, labels, box_tolerance)))


def _not_empty(conditions: List[Condition]) -> List[Condition]:
    if not conditions:
        raise ValueError("There is nothing to validate. Give an image, boxes or both.")
    return conditions


def _picture_conditions(
    image: Tensor, min_size: Any, max_size: Any, channels: Optional[int], mask: Tensor, scaled_mask: bool
) -> List[Condition]:
    if image is None:
        if any(value is not None for value in (min_size, max_size, channels, mask)):
            raise ValueError("min_size, max_size, channels and mask are checked against an image. Give the image too.")
        return []
    least, most = pair("min_size", min_size, allow_none=True), pair("max_size", max_size, allow_none=True)
    if any(least[axis] and most[axis] and least[axis] > most[axis] for axis in (0, 1)):
        raise ValueError("No image can pass: min_size {} is above max_size {}. Swap them.".format(least, most))
    picture = Picture("image", image)
    conditions = [picture.is_usable(), *picture.has_sides(least, most)]
    if channels is not None:
        if not is_whole(channels, 1):
            raise ValueError("channels must be None or a Python integer of at least 1; got {!r}.".format(channels))
        conditions.append(picture.has_channels(int(channels)))
    if mask is not None:
        partner = Picture("mask", mask)
        conditions += [partner.is_usable(), partner.matches(picture, scaled_mask)]
    return conditions


def _annotation_conditions(boxes: Any, labels: Any, tolerance: float) -> List[Condition]:
    tolerance = fraction("box_tolerance", tolerance)
    if boxes is None:
        if labels is not None:
            raise ValueError("labels are counted against boxes. Give the boxes too.")
        return []
    boxes, conditions = _join_lists(boxes) if isinstance(boxes, Mapping) else (as_boxes(boxes), [])
    conditions += box_conditions(boxes, tolerance)
    if labels is not None:
        named = labels if isinstance(labels, Mapping) else {"labels": labels}
        count = tf.shape(rows_of(boxes))[0]
        conditions += [_one_for_each_box(str(name), _dense(values), count) for name, values in named.items()]
    return conditions


def _join_lists(lists: Mapping[str, Any]) -> Tuple[Tensor, List[Condition]]:
    """The four lists as boxes, cut to the shortest, and the condition that nothing had to be cut."""
    if set(lists) != set(_COORDINATES):
        raise ValueError("A dict of boxes must have the keys {}; got {}.".format(list(_COORDINATES), list(lists)))
    columns = [tf.reshape(tf.cast(_dense(lists[name]), tf.float32), [-1]) for name in _COORDINATES]
    lengths = tf.stack([tf.size(column) for column in columns])
    shortest = tf.reduce_min(lengths)
    are_equal = Condition(
        tf.equal(shortest, tf.reduce_max(lengths)),
        lambda: sentence("the lists [ymin, xmin, ymax, xmax] have lengths {}, but must be equal", listed(lengths)),
    )
    return tf.stack([column[:shortest] for column in columns], 1), [are_equal]


def _one_for_each_box(name: str, values: Tensor, count: Tensor) -> Condition:
    length = tf.concat([tf.shape(values), [1]], 0)[0]  # A scalar is one entry.
    return Condition(
        tf.equal(length, count),
        lambda: sentence("{} has length {}, but the number of boxes is {}", name, length, count),
    )


def _dense(values: Any) -> Tensor:
    return values.values if isinstance(values, tf.SparseTensor) else tf.convert_to_tensor(values)
