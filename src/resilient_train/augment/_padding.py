"""The ops that make an image larger by adding a border."""

from typing import Any, Optional, Sequence

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor, static_value, without_autograph
from resilient_train.augment import _draws
from resilient_train.augment._arguments import Size, padding_mode, pair
from resilient_train.augment._border import add_border
from resilient_train.augment._boxes import reframe
from resilient_train.augment._example import Example
from resilient_train.augment._reflection import as_paddings, grown, reflect


@without_autograph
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
        amounts = static_value(paddings)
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


@without_autograph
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
        amounts = _draws.integers("random_padding", most * 2, 4, seed)
        static_size = [None if most[axis] else side for axis, side in enumerate(example.static_size)]
        return _pad(example, amounts[:2], amounts[2:], static_size, mode, fill, mask_fill)


@without_autograph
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
