"""The conditions on the shape of an image and of its mask."""

from typing import Any, List, Optional, Tuple

from resilient_train._tf import tf
from resilient_train._tf.image import Tensor, static_shape
from resilient_train.augment._conditions import Condition, listed, sentence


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
