"""Finds the batch that turns a model non-finite."""

from typing import Optional, Set

from resilient_train._ledger.budget import MIN_BAD_EXAMPLES

#: A skip counts as a cure, and so as progress, after this many finite steps.
_STEPS_TO_CURE = 10


class Divergence:
    """Batches go by their number in the input. After a first fault, the weights are checked while it is replayed."""

    def __init__(self, max_bad_fraction: float) -> None:
        self._max_bad_fraction = max_bad_fraction
        self._suspects = range(0)
        self._cured_at: Optional[int] = None

    def is_suspect(self, batch: int) -> bool:
        return batch in self._suspects

    def blame(self, batch: int, by_loss: bool, skipped: Set[int]) -> None:
        """Adds ``batch`` to ``skipped`` if it has done this before."""
        self._cured_at = None
        if batch in self._suspects and self._max_bad_fraction:
            skipped.add(batch)
            self._suspects = range(0)
            if len(skipped) <= max(MIN_BAD_EXAMPLES, self._max_bad_fraction * batch):
                self._cured_at = batch + _STEPS_TO_CURE
        else:  # A bad gradient shows only in the next loss, and bad weights may be found much later.
            self._suspects = range(batch - 1 if by_loss else 1, batch + 1)

    def forget(self) -> None:
        """The fault has been traced to an example."""
        self._suspects = range(0)

    def is_cured(self, batch: int) -> bool:
        """True once, when training has got well past a skipped batch."""
        cured = self._cured_at is not None and batch >= self._cured_at
        if cured:
            self._cured_at = None
        return cured
