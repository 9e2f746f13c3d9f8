"""Finds TensorFlow, and offers its version 1 API under one name."""

import importlib
import inspect
import re
from typing import Any, Callable, Set

from resilient_train._errors import TensorFlowMissingError

_INSTALL = (
    "Every release from 1.12 to 2.15 is supported. "
    "Install tensorflow==2.15.1 on Python 3.9 to 3.11, or tensorflow==1.15.5 on Python 3.6 or 3.7."
)

try:
    import tensorflow
except ImportError as error:
    raise TensorFlowMissingError(
        "This part of resilient_train needs TensorFlow, which cannot be imported ({}). {}".format(error, _INSTALL)
    ) from error

#: The major and the minor version.
VERSION = tuple(int(number) for number in re.findall(r"\d+", tensorflow.__version__)[:2])

tf: Any = getattr(tensorflow.compat, "v1", tensorflow)


def internal(name: str) -> Any:
    """A private module, as in ``internal("training.saver")``."""
    return importlib.import_module("tensorflow.python." + name)


def estimator_api() -> Any:
    """``tf.estimator``."""
    try:
        tf.estimator.Estimator  # noqa: B018 (the module loads lazily)
    except (AttributeError, ImportError) as error:
        raise TensorFlowMissingError(
            "TensorFlow {} has no Estimator; 2.15 is the last with it. {}".format(tensorflow.__version__, _INSTALL)
        ) from error
    return tf.estimator


def executing_eagerly() -> bool:
    """Whether there is no graph to build, functions aside."""
    return getattr(internal("framework.ops"), "executing_eagerly_outside_functions", bool)()


def constant_value(tensor: Any) -> Any:
    """The value of a tensor if it is known without a session, or None."""
    return internal("framework.tensor_util").constant_value(tensor)


def outermost_graph() -> Any:
    """The default graph or, while a function is traced, the graph that the function will belong to."""
    graph = tf.get_default_graph()
    while graph.building_function:
        graph = getattr(graph, "outer_graph", None) or graph._outer_graph
    return graph


def argument_names(function: Callable[..., Any]) -> Set[str]:
    """The arguments that an Estimator would find in an ``input_fn``."""
    try:
        helpers = internal("util.function_utils")
    except ImportError:
        helpers = internal("estimator.util")
    return set(helpers.fn_args(function))


def substr(text: Any, start: int, length: int) -> Any:
    """``tf.substr``, whose public form logs a deprecation on 1.15."""
    return internal("ops.gen_string_ops").substr(text, start, length)


def where(*args: Any) -> Any:
    """``tf.where``, whose public form logs a deprecation on 1.14 and 1.15."""
    return inspect.unwrap(tf.where)(*args)
