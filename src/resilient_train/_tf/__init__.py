"""Every difference between TensorFlow's versions, and every use of its private API."""

from resilient_train._tf.core import VERSION, tf

__all__ = ["VERSION", "tf"]
