"""Mirror padding by any amount, on a tensor of any rank."""

from typing import Any, List, Optional

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor, static_shape, static_value


def as_paddings(value: Any, tensor: Tensor) -> Tensor:
    """``value`` as int32 of shape ``[rank, 2]``, with the rank known."""
    paddings = tf.convert_to_tensor(value)
    shape, amounts, rank = static_shape(paddings), static_value(paddings), tensor.shape.ndims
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
    amounts = static_value(paddings)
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
