"""Conditions on tensors, each with a sentence that says how it failed."""

from typing import Any, Callable, NamedTuple, Sequence

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor


class Condition(NamedTuple):
    #: A scalar bool. Computing it never fails, whatever the data.
    holds: Tensor
    #: Builds the sentence. It runs when any condition of its list fails, so it too must never fail.
    explain: Callable[[], Tensor]


def sentence(template: str, *values: Any) -> Tensor:
    """``str.format`` in the graph, for scalars. Use no quotes in ``template``: TensorFlow escapes them."""
    texts = template.split("{}")
    parts = [texts[0]]
    for index, value in enumerate(values):
        parts += [_text(value), texts[index + 1]]
    return tf.string_join([part for part in parts if not isinstance(part, str) or part])


def listed(vector: Tensor) -> Tensor:
    """A vector as the string ``[1, 2, 3]``."""
    return sentence("[{}]", tf.reduce_join(_text(vector), 0, separator=", "))


def all_hold(conditions: Sequence[Condition]) -> Tensor:
    return tf.reduce_all(tf.stack([condition.holds for condition in conditions]))


def require(conditions: Sequence[Condition]) -> Tensor:
    """A scalar True, or an ``InvalidArgumentError`` with the sentence of the first condition that fails."""
    verdicts = tf.stack([condition.holds for condition in conditions])
    holds = tf.reduce_all(verdicts)

    def reason() -> Tensor:
        return tf.gather(tf.stack([condition.explain() for condition in conditions]), first_false(verdicts))

    with tf.control_dependencies([tf.Assert(holds, [tf.cond(holds, lambda: tf.constant(""), reason)])]):
        return tf.identity(holds)


def first_false(verdicts: Tensor) -> Tensor:
    """The index of the first False in a vector, or its length if there is none."""
    return tf.reduce_sum(tf.cumprod(tf.cast(verdicts, tf.int32)))


def _text(value: Any) -> Tensor:
    if isinstance(value, str):
        return value
    value = tf.convert_to_tensor(value)
    return value if value.dtype == tf.string else tf.as_string(value, shortest=value.dtype.is_floating)
