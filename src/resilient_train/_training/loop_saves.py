"""Where and how a hand-written loop saves, so that one more save can be made in its manner."""

from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

from resilient_train._checkpoints import names
from resilient_train._files import FileSystem
from resilient_train._ledger import content_key

#: A number that is this near to a count of steps is that count, from 0 or from 1.
_OFF_BY = 2


class SaveCall(NamedTuple):
    """One call that saves."""

    #: A ``Saver``, or None for a ``Checkpoint``.
    saver: Any
    #: The prefix without its number.
    path: str
    #: None where the script gives none, also if a ``Checkpoint`` then counts by itself.
    number: Optional[int]
    #: Makes the call with a path and a number, and returns the prefix.
    save: Callable[[str, Optional[int]], Optional[str]]
    #: Whether the call replaces the checkpoint that it made the last time.
    overwrites: bool = False
    #: Reads the number, where the script gives a tensor.
    number_now: Optional[Callable[[], Optional[int]]] = None


class Counts(NamedTuple):
    """What a script may number its saves by."""

    global_step: Optional[int]
    step: int
    steps_in_session: int


def digest(fs: FileSystem, prefix: str) -> str:
    """The index has each tensor's checksum. The first format has no index, so there the name must do."""
    try:
        return content_key(fs.read(prefix + ".index"))
    except OSError:
        return content_key(names.split(prefix)[1].encode("utf-8", "backslashreplace"))


class SaveSeries:
    """The saves of one session under one name. A restore stands for the save before the first."""

    def __init__(self, call: SaveCall) -> None:
        self.call = call
        self.saves = 0
        #: The last prefix, with its files.
        self.prefix = ""
        self.files: List[str] = []
        self._numbers: List[Tuple[int, Counts]] = []

    def add(self, call: SaveCall, counts: Counts) -> None:
        self.call = call
        if call.number is not None:
            self._numbers = self._numbers[-1:] + [(call.number, counts)]

    def number_at(self, now: Counts) -> Optional[int]:
        """The number that the script would give. Scripts parse it, so it is never more than they would count."""
        if not self._numbers:
            return None
        number, then = self._numbers[-1]
        if len(self._numbers) > 1 and then.steps_in_session > self._numbers[0][1].steps_in_session:
            first, at_first = self._numbers[0]
            steps = then.steps_in_session - at_first.steps_in_session
            return number + max(0, number - first) * (now.steps_in_session - then.steps_in_session) // steps
        for old, new in zip(then, now):
            if old is not None and new is not None and abs(old - number) <= _OFF_BY < old:
                return number + new - old
        return number


class SaveSeriesSet(Dict[str, SaveSeries]):
    """By their paths."""

    def main(self) -> Optional[SaveSeries]:
        """The one that the script resumes from, or else saves to most often. Its best model comes last."""
        return max(self.values(), key=self._rank, default=None)

    @staticmethod
    def _rank(series: SaveSeries) -> Tuple[bool, bool, int]:
        return series.saves > 0, "best" not in series.call.path.lower(), series.saves
