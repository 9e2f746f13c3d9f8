"""Conditions on tensors, each with a sentence that says how it failed."""

from typing import Any, Callable, List, NamedTuple, Optional, Sequence, Tuple

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor, static_shape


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


class Picture:
    """An image or a mask: ``[height, width]`` or ``[height, width, channels]``, if its conditions hold."""

    def __init__(self, name: str, value: Any) -> None:
        self.name = name
        self.tensor = tf.convert_to_tensor(value)
        self.static = static_shape(self.tensor)
        if self.static is not None and len(self.static) not in (2, 3):
            raise ValueError(
                "{} must have shape [height, width] or [height, width, channels]; got {}. Pass one example, "
                "after it is decoded and before it is batched.".format(name, self.static)
            )
        self.shape = tf.shape(self.tensor)
        sides = tf.concat([self.shape, [1, 1, 1]], 0)  # Safe to index at any rank.
        self.size = sides[:2]
        self.size.set_shape([2])
        self.channels = sides[2]

    def is_usable(self) -> Condition:
        # Counted, because tf.rank believes set_shape, and loaders declare rank 3 for a GIF that has rank 4.
        rank = tf.reduce_sum(tf.cast(self.shape >= 0, tf.int32))
        return Condition(
            (rank >= 2) & (rank <= 3) & tf.reduce_all(self.shape > 0),
            lambda: self._but("must be [height, width] or [height, width, channels], with no side of 0"),
        )

    def has_channels(self, channels: int) -> Condition:
        return Condition(tf.equal(self.channels, channels), lambda: self._but("channels must be {}".format(channels)))

    def has_sides(self, least: Tuple[Optional[int], ...], most: Tuple[Optional[int], ...]) -> List[Condition]:
        return [
            self._has_side(axis, limit, is_minimum)
            for limits, is_minimum in ((least, True), (most, False))
            for axis, limit in enumerate(limits)
            if limit is not None
        ]

    def matches(self, image: "Picture", scaled: bool) -> Condition:
        """This picture has the size of ``image`` or, if ``scaled``, its aspect ratio."""
        if scaled:
            # Some factor takes the larger picture to within a pixel of the smaller, on both sides at once.
            ours, theirs = tf.cast(self.size, tf.int64), tf.cast(image.size, tf.int64)
            skew = tf.abs(ours[0] * theirs[1] - ours[1] * theirs[0])
            holds = skew < tf.maximum(tf.reduce_sum(ours), tf.reduce_sum(theirs))
        else:
            holds = tf.reduce_all(tf.equal(self.size, image.size))
        rule = "aspect ratio" if scaled else "height and width"
        return Condition(
            holds, lambda: self._but(sentence("must have the {} of the image, of shape {}", rule, listed(image.shape)))
        )

    def _has_side(self, axis: int, limit: int, is_minimum: bool) -> Condition:
        rule = "must be at {} {} pixels {}".format("least" if is_minimum else "most", limit, ("high", "wide")[axis])
        return Condition(self.size[axis] >= limit if is_minimum else self.size[axis] <= limit, lambda: self._but(rule))

    def _but(self, rule: Any) -> Tensor:
        return sentence("{} has shape {}, but {}", self.name, listed(self.shape), rule)
