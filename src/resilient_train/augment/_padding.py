"""The ops that make an image larger by adding a border."""

from typing import Any, List, Optional, Sequence

import numpy as np

from resilient_train._tf import tf
from resilient_train._tf.core import constant_value
from resilient_train._tf.image import Tensor, do_not_convert, static_shape
from resilient_train.augment import _example
from resilient_train.augment._arguments import Size, padding_mode, pair
from resilient_train.augment._boxes import reframe
from resilient_train.augment._example import Example


@do_not_convert
def mirror_pad(
    image: Tensor,
    paddings: Tensor,
    mode: str = "REFLECT",
    name: Optional[str] = None,
    *,
    mask: Tensor = None,
    boxes: Tensor = None,
) -> Any:
    """``tf.pad``, for any amount: where the padding is larger than the image, the reflection repeats.

    Args:
        image: A tensor of any rank or, with ``mask`` or ``boxes``, one image.
        paddings: A ``[before, after]`` pair for each axis.
        mode: ``"REFLECT"``, ``"SYMMETRIC"`` (repeats the edge) or ``"CONSTANT"`` (zeros).
        name: The name scope of the ops.
        mask: Padded like the height and width of the image.
        boxes: They follow the original. Its reflections get no boxes.
    """
    mode = padding_mode(mode)
    with tf.name_scope(name or "mirror_pad"):
        image = tf.convert_to_tensor(image)
        paddings = as_paddings(paddings, image)
        if mask is None and boxes is None:
            return tf.pad(image, paddings) if mode == "CONSTANT" else reflect(image, paddings, mode)
        example = Example(image, mask, boxes)
        amounts = constant_value(paddings)
        rule = "With a mask or boxes, only the height and width can be padded; got"
        if amounts is None:
            with tf.control_dependencies([tf.Assert(tf.reduce_all(tf.equal(paddings[2:], 0)), [rule, paddings], 6)]):
                paddings = paddings[:2]
        elif amounts[2:].any():
            raise ValueError("{} {}.".format(rule, amounts.tolist()))
        static_size = [
            grown(side, None if amounts is None else int(amounts[axis].sum()))
            for axis, side in enumerate(example.static_size)
        ]
        return _pad(example, paddings[:2, 0], paddings[:2, 1], static_size, mode, 0, 0)


@do_not_convert
def random_padding(
    image: Tensor,
    max_padding: Size,
    *,
    mode: str = "CONSTANT",
    fill: float = 0,
    mask_fill: float = 0,
    mask: Tensor = None,
    boxes: Tensor = None,
    seed: Optional[int] = None,
) -> Any:
    """Pads each of the four sides by its own random amount, from 0 to ``max_padding`` inclusive.

    ``max_padding`` is ``(rows, columns)`` or one number for both. ``mode`` is as in ``mirror_pad``. A constant
    border is ``fill`` in the image and ``mask_fill`` in the mask.
    """
    most = pair("max_padding", max_padding, least=0)
    with tf.name_scope("random_padding"):
        example = Example(image, mask, boxes)
        amounts = _example.integers("random_padding", most * 2, 4, seed)
        static_size = [None if most[axis] else side for axis, side in enumerate(example.static_size)]
        return _pad(example, amounts[:2], amounts[2:], static_size, mode, fill, mask_fill)


@do_not_convert
def pad_to_size(
    image: Tensor,
    size: Size,
    *,
    center: bool = False,
    mode: str = "CONSTANT",
    fill: float = 0,
    mask_fill: float = 0,
    mask: Tensor = None,
    boxes: Tensor = None,
) -> Any:
    """Pads to at least ``size``. A side that is already longer stays as it is.

    The border goes at the bottom and the right or, with ``center``, all round. ``mode``, ``fill`` and
    ``mask_fill`` are as in ``random_padding``.
    """
    least = pair("size", size)
    with tf.name_scope("pad_to_size"):
        example = Example(image, mask, boxes)
        missing = tf.maximum(least - example.size, 0)
        before = missing // 2 if center else tf.zeros_like(missing)
        static_size = [side and max(side, least[axis]) for axis, side in enumerate(example.static_size)]
        return _pad(example, before, missing - before, static_size, mode, fill, mask_fill)


def _pad(
    example: Example,
    before: Tensor,
    after: Tensor,
    static_size: Sequence[Optional[int]],
    mode: str,
    fill: float,
    mask_fill: float,
) -> Any:
    boxes = example.boxes
    if boxes is not None:
        boxes = reframe(boxes, example.size, -before, before + example.size + after)
    return example.result(add_border(example, before, after, mode, fill, mask_fill), boxes, static_size)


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


def as_paddings(value: Any, tensor: Tensor) -> Tensor:
    """``value`` as int32 of shape ``[rank, 2]``, with the rank known."""
    paddings = tf.convert_to_tensor(value)
    shape, amounts, rank = static_shape(paddings), constant_value(paddings), tensor.shape.ndims
    if not paddings.dtype.is_integer or not paddings.shape.is_compatible_with([rank, 2]):
        raise ValueError(
            "paddings must be integers, a [before, after] pair for each axis of the image; got {} of shape {} "
            "for an image of shape {}.".format(paddings.dtype.name, shape, static_shape(tensor))
        )
    if amounts is not None and (amounts < 0).any():
        raise ValueError("paddings must not be negative; got {}. To crop, slice the image.".format(amounts.tolist()))
    if rank is None and (shape is None or shape[0] is None):
        raise ValueError("The rank of the image is unknown. Call set_shape on the image or on paddings.")
    if amounts is not None:
        return tf.constant(amounts, tf.int32)
    paddings = tf.cast(paddings, tf.int32)
    paddings.set_shape([rank, 2])
    return paddings


def reflect(tensor: Tensor, paddings: Tensor, mode: str) -> Tensor:
    """``tf.pad`` where that works, and a repeating reflection elsewhere. ``paddings`` is from ``as_paddings``."""
    rank = paddings.shape.as_list()[0]
    sides = static_shape(tensor) or [None] * rank
    amounts = constant_value(paddings)
    edge = int(mode == "REFLECT")  # REFLECT does not repeat the edge, and so has one pixel less to draw on.

    def once() -> Tensor:
        return tf.pad(tensor, paddings, mode)

    def repeatedly() -> Tensor:
        axes = [axis for axis in range(rank) if amounts is None or amounts[axis].any()]
        return _gather(tensor, paddings, edge, axes)

    if amounts is None:
        return tf.cond(tf.reduce_all(tf.reduce_max(paddings, 1) + edge <= tf.shape(tensor)), once, repeatedly)

    needed = (amounts.max(axis=1) + edge).tolist()
    if any(side is not None and side < needed[axis] for axis, side in enumerate(sides)):
        padded = repeatedly()
    elif None in sides:
        padded = tf.cond(tf.reduce_all(tf.shape(tensor) >= needed), once, repeatedly)
    else:
        padded = once()
    padded.set_shape([grown(side, int(amounts[axis].sum())) for axis, side in enumerate(sides)])
    return padded


def grown(side: Optional[int], amount: Optional[int]) -> Optional[int]:
    return None if side is None or amount is None else side + amount


def _gather(tensor: Tensor, paddings: Tensor, edge: int, axes: List[int]) -> Tensor:
    # Few ops, and so a plain assertion: each op here costs time even when the other branch is taken.
    shape = tf.shape(tensor)
    rank = paddings.shape.as_list()[0]
    before, after = tf.unstack(paddings, num=2, axis=1)
    is_possible = tf.reduce_all((tf.minimum(before, after) >= 0) & (shape >= tf.sign(before + after)))
    message = "cannot mirror an empty axis, or by a negative amount. The shape and the paddings are"
    with tf.control_dependencies([tf.Assert(is_possible, [message, shape, paddings], summarize=16)]):
        periods = tf.maximum(2 * (shape - edge), 1)
    starts, stops, periods = (tf.unstack(each, num=rank) for each in (-before, shape + after, periods))
    for axis in axes:
        phase = tf.floormod(tf.range(starts[axis], stops[axis]), periods[axis])
        returning = periods[axis] - phase if edge else periods[axis] - 1 - phase
        tensor = tf.gather(tensor, tf.minimum(phase, returning), axis=axis)
    return tensor
