"""Finds the rows that make a batch fail, by running parts of it."""

from typing import Callable, List, Sequence

#: With more, the fault is taken for the model's or the schema's.
_MAX_CULPRITS = 16


def culprits(count: int, fails: Callable[[List[int]], bool]) -> List[int]:
    """The rows without which the batch passes, and with any of which it fails. Empty if there are none such.

    ``fails`` always gets ``count`` rows, some of them several times, since a model may fix the size of its batches.
    """

    def fails_with(rows: Sequence[int]) -> bool:
        return fails([rows[place % len(rows)] for place in range(count)])

    every = list(range(count))
    suspects: List[int] = []
    pending = [every] if count > 1 else []
    while pending and len(suspects) <= _MAX_CULPRITS:
        rows = pending.pop()
        if fails_with(rows):
            half = len(rows) // 2
            pending += [rows[half:], rows[:half]] if half else []
            suspects += [] if half else rows
    others = [row for row in every if row not in suspects]
    if not suspects or len(suspects) > _MAX_CULPRITS or not others or fails_with(others):
        return []
    # A sound example can fail among copies of itself, as where a loss needs examples of two classes.
    guilty = [row for row in suspects if fails_with(sorted(others + [row]))]
    return [] if guilty != suspects and fails_with([row for row in every if row not in guilty]) else guilty
