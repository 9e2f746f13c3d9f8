"""Finds the rows that make a batch fail, by running parts of it."""

from typing import Callable, List, Sequence

#: With more, the fault is taken for the model's or the schema's.
_MAX_BAD_ROWS = 16


def bad_rows(count: int, fails: Callable[[List[int]], bool], suspects: Sequence[int] = ()) -> List[int]:
    """For a batch that fails: the rows without which it passes, and with any of which it fails. There may be none.

    ``fails`` always gets ``count`` rows, some of them several times, since a model may fix the size of its batches.
    """

    def fails_with(rows: Sequence[int]) -> bool:
        return fails([rows[place % len(rows)] for place in range(count)])

    found = [row for row in suspects if fails_with([row])]
    rest = [row for row in range(count) if row not in found]
    while not found or (rest and fails_with(rest)):
        part = rest
        while len(part) > 1:
            half = len(part) // 2
            part = part[:half] if fails_with(part[:half]) else part[half:]
        if len(found) == _MAX_BAD_ROWS or not fails_with(part):
            return []
        found, rest = found + part, [row for row in rest if row not in part]
    if not rest or len(found) == 1:
        return found if rest else []
    # A valid example can fail among copies of itself, as where a loss needs examples of two classes.
    bad = sorted(row for row in found if fails_with(sorted(rest + [row])))
    return [] if len(bad) < len(found) and fails_with([row for row in range(count) if row not in bad]) else bad
