"""The ops that cut windows of a fixed size, out of an image that may be smaller than they are."""

from typing import Any, Optional

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor, without_autograph
from resilient_train.augment import _draws
from resilient_train.augment._arguments import Size, pair
from resilient_train.augment._border import add_border
from resilient_train.augment._boxes import reframe
from resilient_train.augment._example import Example


@without_autograph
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
        corner = tf.minimum(spare, 0) + _draws.integers("random_crop", tf.abs(spare), 2, seed)
        before, after = tf.maximum(-corner, 0), tf.maximum(corner - spare, 0)
        begin = tf.concat([corner + before, [0]], 0)
        extent = tf.concat([tf.minimum(example.size, window), [-1]], 0)
        example.layers = [tf.slice(layer, begin, extent) for layer in example.layers]  # First, to pad less.
        if boxes is not None:
            boxes = reframe(example.boxes, example.size, corner, window)
        return example.result(add_border(example, before, after, mode, fill, mask_fill), boxes, window)


@without_autograph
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
