"""Turns the user's ``validate`` function into a map function that fails on a bad example."""

from typing import Any, Callable, List

from resilient_train._tf import tf
from resilient_train._tf.datasets import nest


def assertions(outcome: Any, name: str) -> List[Any]:
    """What must run for a check to take place. A lone bool is the answer; any other tensor carries assertions."""
    if isinstance(outcome, bool) or (isinstance(outcome, tf.Tensor) and outcome.dtype == tf.bool):
        return [tf.Assert(tf.reduce_all(outcome), ["{} returned False for this example".format(name)])]
    if isinstance(outcome, (list, tuple, dict)):
        parts = outcome.values() if isinstance(outcome, dict) else outcome
        return [op for part in parts if part is not None for op in _needed(part, name)]
    if outcome is None:
        raise TypeError(
            "{} returned None, so it would check nothing. Return a bool tensor, an assertion op, or tensors that "
            "depend on assertions.".format(name)
        )
    return [outcome.values if isinstance(outcome, tf.SparseTensor) else outcome]


def _needed(part: Any, name: str) -> List[Any]:
    """A bool tensor inside a structure is an example's own flag, or a mask, and no answer."""
    return [part] if isinstance(part, tf.Tensor) else assertions(part, name)


def after(checks: List[Any], value: Any) -> Any:
    """``value``, once ``checks`` have run."""
    with tf.control_dependencies(checks):
        if isinstance(value, tf.SparseTensor):
            return tf.SparseTensor(value.indices, tf.identity(value.values), value.dense_shape)
        return tf.identity(value) if isinstance(value, tf.Tensor) else value


def name_of(validate: Callable[..., Any]) -> str:
    return "validate={}".format(getattr(validate, "__name__", "..."))


def checked(validate: Callable[..., Any], is_tuple: bool) -> Callable[..., Any]:
    def check(*args: Any) -> Any:
        checks = assertions(validate(*args), name_of(validate))
        return nest.map_structure(lambda value: after(checks, value), args if is_tuple else args[0])

    return check
