"""What the script's runs do with its inputs, as far as they have been seen."""

import collections
from typing import Any, Callable, Counter, Dict, FrozenSet, NamedTuple, Set, Tuple

from resilient_train._rules import Purpose
from resilient_train._tf.functions import PyFunc

#: For an iterator or a queue, by name, and the size of its batches or 0.
Partners = Callable[[str, int], Tuple[str, ...]]


class Use(NamedTuple):
    """One kind of run."""

    purpose: Purpose
    #: The names of the iterators, queues and readers that it takes from, or whose batches it is fed.
    sources: FrozenSet[str]
    partners: Partners
    #: Whether it gives a number for each batch. With batches of one, that is an output for each example.
    gives_numbers: bool = False
    #: Whether its model takes each element of a source for a batch.
    takes_rows: Callable[[str], bool] = lambda source: False
    #: The Python functions that take the batch, and whose results go into the variables.
    python: Tuple[PyFunc, ...] = ()


class Uses:
    """Of one graph. An iterator that is initialised again may serve another purpose."""

    def __init__(self) -> None:
        #: The op that has last started each iterator.
        self.initializers: Dict[str, Any] = {}
        #: The runs that have taken from each since then.
        self.taken: Counter[str] = collections.Counter()
        self._by_source: Dict[str, Set[Use]] = {}
        self._filled: Set[str] = set()
        self._closed: Set[str] = set()

    @property
    def filled_queues(self) -> Set[str]:
        """Those that the script fills itself, and does not close."""
        return self._filled - self._closed

    def note_queues(self, filled: FrozenSet[str], closed: FrozenSet[str]) -> None:
        self._filled |= filled
        self._closed |= closed

    def add(self, use: Use) -> bool:
        """Whether it is new."""
        fresh = [source for source in use.sources if use not in self._by_source.get(source, ())]
        for source in fresh:
            self._by_source.setdefault(source, set()).add(use)
        return bool(fresh)

    def start_anew(self, iterator: str, initializer: Any) -> None:
        self.initializers[iterator] = initializer
        self._by_source.pop(iterator, None)
        self.taken.pop(iterator, None)

    def take_rows(self, consumers: FrozenSet[str]) -> bool:
        return any(use.takes_rows(source) for source in consumers for use in self._by_source.get(source, ()))

    def python_of(self, consumers: FrozenSet[str]) -> Tuple[PyFunc, ...]:
        return tuple(op for source in consumers for use in self._by_source.get(source, ()) for op in use.python)

    def of(self, consumers: FrozenSet[str], batch_size: int) -> Tuple[Purpose, Tuple[str, ...]]:
        """The purpose and the partners of the examples that come out of these."""
        found = [(source, use) for source in consumers for use in self._by_source.get(source, ())]
        purposes = [Purpose.PREDICTS if use.gives_numbers and batch_size == 1 else use.purpose for _, use in found]
        partners = sorted({name for source, use in found for name in use.partners(source, batch_size)})
        return max(purposes, key=lambda each: each.value, default=Purpose.AWAITED), tuple(partners)
