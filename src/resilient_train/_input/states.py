"""What Python keeps for one iterator or session. The graph carries only its number."""

import itertools
from typing import Dict, TypeVar

T = TypeVar("T")


class States(Dict[int, T]):
    """Only the last ``limit`` are kept, since nothing says when an iterator is dropped."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit, self._numbers = limit, itertools.count()

    def add(self, state: T) -> int:
        """Returns its number."""
        number = next(self._numbers)
        self[number] = state
        self.pop(number - self._limit, None)
        return number
