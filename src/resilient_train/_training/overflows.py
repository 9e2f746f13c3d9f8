"""Under loss scaling an overflow is no fault. One that comes with the same example again, or that lasts, is."""

import collections
from typing import Any, Callable, Counter, Iterable

from resilient_train._checkpoints.weights import is_finite
from resilient_train._errors import NonFiniteError
from resilient_train._tf.holding import tests_for_overflow

#: A scaler comes down from any scale in fewer steps.
_MAX_IN_A_ROW = 200
_TIMES_TO_SUSPECT = 3


def check_loss(loss: Any, session: Any, check_weights: Callable[[Any], None]) -> None:
    """For a step that had no barrier, or has passed it. An overflow is normal, unless it reaches the weights."""
    if not is_finite(loss):
        if not tests_for_overflow(session.graph):
            raise NonFiniteError("The loss is {}.".format(loss))
        check_weights(session)


class Overflows:
    """Of one session."""

    def __init__(self) -> None:
        #: Whether each overflow is to be searched from now on. That advances the model's random draws.
        self.are_suspect = False
        self._in_a_row = 0
        self._has_applied = False
        self._times: Counter[Any] = collections.Counter()

    def note_update(self) -> None:
        self._in_a_row, self._has_applied = 0, True

    def note_overflow(self, examples: Iterable[Any], step: int) -> None:
        self._in_a_row += 1
        if self._has_applied and not self.are_suspect:  # Before that, the scale is still on its way down.
            self._times.update(set(examples))
            self.are_suspect = max(self._times.values(), default=0) >= _TIMES_TO_SUSPECT
        if self._in_a_row == _MAX_IN_A_ROW:
            message = "The optimizer has skipped {} updates in a row, up to step {:,}, since a gradient is not finite."
            raise NonFiniteError(message.format(_MAX_IN_A_ROW, step))
