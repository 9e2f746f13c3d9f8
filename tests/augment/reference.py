"""What the ops should do, pixel by pixel in plain Python. It uses neither TensorFlow nor ``np.pad``."""

import math

import numpy as np


def bounce(side, steps, mode):
    """Where one stands after walking ``steps`` from pixel 0 and turning round at each edge."""
    position, direction = 0, 1 if steps > 0 else -1
    for _ in range(abs(steps)):
        if 0 <= position + direction < side:
            position += direction
        else:
            direction = -direction
            if mode == "REFLECT" and side > 1:
                position += direction
    return position


def mirror_pad(array, paddings, mode):
    for axis, (before, after) in enumerate(paddings):
        side = array.shape[axis]
        array = array.take([bounce(side, steps, mode) for steps in range(-before, side + after)], axis)
    return array


def window(array, corner, size, mode="CONSTANT", fill=0):
    """The pixels in a window that may reach outside the array."""
    height, width = array.shape[:2]
    result = np.full(tuple(size) + array.shape[2:], fill, array.dtype)
    for row, column in np.ndindex(*size):
        y, x = corner[0] + row, corner[1] + column
        if mode != "CONSTANT":
            result[row, column] = array[bounce(height, y, mode), bounce(width, x, mode)]
        elif 0 <= y < height and 0 <= x < width:
            result[row, column] = array[y, x]
    return result


def window_boxes(boxes, old_size, corner, size):
    moved = [[(box[i] * old_size[i % 2] - corner[i % 2]) / size[i % 2] for i in range(4)] for box in boxes]
    return np.clip(np.reshape(moved, (-1, 4)), 0, 1)


def bilinear(array, size):
    def tent(old, new):
        centres = [min(max((i + 0.5) * old / new - 0.5, 0), old - 1) for i in range(new)]
        return np.array([[max(0, 1 - abs(centre - j)) for j in range(old)] for centre in centres])

    return np.einsum("ay,bx,yxc->abc", tent(array.shape[0], size[0]), tent(array.shape[1], size[1]), array * 1.0)


def nearest(array, size):
    for axis, new in enumerate(size):
        array = array.take([math.floor((i + 0.5) * array.shape[axis] / new) for i in range(new)], axis)
    return array
