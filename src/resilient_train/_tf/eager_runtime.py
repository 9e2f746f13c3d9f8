"""TensorFlow 2 starts its eager runtime even in graph mode: to trace a function, and to run a ``py_func``."""

from typing import Any

from resilient_train._tf.core import VERSION, internal, tf


def is_unstarted() -> bool:
    return VERSION >= (2, 0) and not internal("eager.context").context()._initialized


def start() -> None:
    internal("eager.context").ensure_initialized()


def hide_gpus_as(config: Any) -> None:
    """Keeps it from opening the GPUs that a session's config hides."""
    visible = config.gpu_options.visible_device_list if config else ""
    if visible and is_unstarted():
        devices = tf.config.experimental
        gpus = devices.list_physical_devices("GPU")
        if gpus and devices.get_visible_devices("GPU") == gpus:
            devices.set_visible_devices([gpus[int(number)] for number in visible.split(",")], "GPU")
