"""The saves that a hand-written loop has made under one name."""

from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple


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
    #: Writes a checkpoint with that very prefix. It deletes none, and leaves the state file alone.
    write: Callable[[str], object]
    #: Whether the call replaces the checkpoint that it made the last time.
    overwrites: bool = False
    #: Whether it updates the directory's own state file, and whether it is part of an export.
    writes_state: bool = True
    is_export: bool = False
    #: Whether the script gives a tensor for the number, and not one that it has counted.
    is_numbered_by_graph: bool = False

    @property
    def replaces_last(self) -> bool:
        return self.overwrites or getattr(getattr(self.saver, "saver_def", None), "max_to_keep", 0) == 1


class SaveSeries:
    """Of one session. A restore stands for the save before the first."""

    def __init__(self, call: SaveCall) -> None:
        self.call = call
        self.saves = 0
        #: The last prefix, with its files.
        self.prefix = ""
        self.files: List[str] = []
        #: Whether the timer of a ``Supervisor`` makes the saves.
        self.is_timed = False
        #: The step and the number of each of the last few.
        self._last: List[Tuple[int, Optional[int]]] = []

    def add(self, call: SaveCall, step: int) -> None:
        self.call, self._last = call, [each for each in self._last[-3:] if each[0] != step] + [(step, call.number)]

    def number_at(self, step: int) -> Optional[int]:
        """None unless each save was numbered by its step, counted from 0 or from 1."""
        offsets = {None if number is None else number - at for at, number in self._last}
        offset = offsets.pop() if len(offsets) == 1 else None
        is_telling = self.call.is_numbered_by_graph or any(
            at > 2 for at, _ in self._last
        )  # A count of saves begins as near.
        return step + offset if offset is not None and abs(offset) <= 1 and is_telling else None

    def period(self) -> Optional[int]:
        """0 if its saves have come at uneven intervals, and None if there have been too few to tell."""
        steps = [at for at, _ in self._last]
        gaps = {later - earlier for earlier, later in zip(steps, steps[1:])}
        return None if not gaps else max(gaps) if max(gaps) - min(gaps) <= 1 else 0

    def is_periodic_at(self, step: int, is_looked_up: bool) -> bool:
        """A series whose next save is overdue is one that the script chooses, as it does its best models."""
        last, period = self._last[-1][0] if self._last else 0, self.period()
        if self.is_timed or period == 0:
            return self.is_timed
        return (period is not None or is_looked_up) and step - last <= (period or last or step) + 1


class SaveSeriesSet(Dict[str, SaveSeries]):
    """By their paths."""
