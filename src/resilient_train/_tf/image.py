"""The image ops and shape queries that differ between TensorFlow's versions."""

import inspect
from typing import Any, Callable, List, Optional, TypeVar

from resilient_train._tf.core import VERSION, internal, tf

Tensor = Any
_Function = TypeVar("_Function", bound=Callable[..., Any])


def do_not_convert(function: _Function) -> _Function:
    """Keeps ``Dataset.map`` from rewriting ``function`` and all that it calls, which is slow and, on 1.15, wrong."""
    decorator = getattr(getattr(getattr(tf, "autograph", None), "experimental", None), "do_not_convert", None)
    return decorator()(function) if decorator else function


def static_shape(tensor: Tensor) -> Optional[List[Optional[int]]]:
    """The shape as far as the graph knows it, or None if even the rank is unknown."""
    return None if tensor.shape.ndims is None else tensor.shape.as_list()


def bytes_of(contents: Tensor) -> Tensor:
    """A string as a vector of uint8."""
    if VERSION >= (1, 12):  # A fault in a kernel, which cannot be asked for.
        return tf.reshape(tf.decode_raw(contents, tf.uint8), [-1])
    # For an empty string, 1.4 returns one byte of uninitialised memory.
    return tf.reshape(tf.decode_raw(tf.string_join([contents, " "]), tf.uint8), [-1])[:-1]


def resize_bilinear(image: Tensor, size: Tensor) -> Tensor:
    """Resizes ``[height, width, channels]`` to float32, with the centres of the pixels aligned.

    Before 1.14 TensorFlow aligns their top left corners, which moves the picture away from its boxes.
    """
    if "half_pixel_centers" in inspect.signature(internal("ops.gen_image_ops").resize_bilinear).parameters:
        return tf.image.resize_bilinear(image[None], size, half_pixel_centers=True)[0]
    for axis, weight_shape in enumerate(([-1, 1, 1], [1, -1, 1])):
        old = tf.cast(tf.shape(image)[axis], tf.float32)
        centres = tf.cast(tf.range(size[axis]), tf.float32) + 0.5
        source = tf.clip_by_value(centres * (old / tf.cast(size[axis], tf.float32)) - 0.5, 0.0, old - 1)
        low, high = (
            tf.cast(tf.gather(image, tf.cast(index, tf.int32), axis=axis), tf.float32)
            for index in (tf.floor(source), tf.ceil(source))
        )
        image = low + (high - low) * tf.reshape(source - tf.floor(source), weight_shape)
    return image
