"""Finds out whether what a Python function gives depends on how often it has been called, or on a row's place.

Where a call changes what the function can reach, copies of it from different times get the same arguments.
"""

import contextlib
import copy
import itertools
import pickle
import sys
import threading
import time
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Set

import numpy as np

from resilient_train._input.function_copy import FunctionCopy, TakesFromStream
from resilient_train._ledger import content_key
from resilient_train._tf.run_calls import leaves

#: The calls in a row that are tried at first, and at each later look. One odd result may be a passing fault.
_FIRST_TRIES, _LATER_TRIES = 12, 2
#: A result is no random draw if so many further copies give it too.
_REPEATS = 8
#: A label may stay the same for many examples, so a function with a state is looked at again after so many calls.
_MAX_INTERVAL = 64
#: No thread fills the list of a copy, which may wait for that.
_MAX_SECS = 30


def watched(function: Callable[..., Any], refuse: Callable[[str], None], batch_size: int = 0) -> Callable[..., Any]:
    """``refuse`` gets the function's name, and raises."""
    places = _Places(batch_size)
    order, calls, lock = _CallOrder(), itertools.count(1), threading.Lock()

    def py_func(*args: Any) -> Any:
        number = next(calls)
        is_due = number & (number - 1) == 0 or (order.has_state and number % _MAX_INTERVAL == 0)
        if not (is_due or order.is_pending):
            return function(*args)
        order.is_pending = True  # Until a call has worked.
        arguments, before = copy.deepcopy(args), FunctionCopy(function)
        result = function(*args)
        order.is_pending = False
        has_moved = before.has_iterators or before.state != FunctionCopy(function).state
        with lock:
            counts = has_moved and not _only_passes_on(arguments, result) and order.matters(before.function, arguments)
            if counts or places.matter(before.function, arguments, result):
                refuse(getattr(before.function, "__name__", type(before.function).__name__))
        return result

    return py_func


class _First(NamedTuple):
    function: Any
    arguments: Sequence[Any]
    digests: Dict[int, str]


class _CallOrder:
    """Of one function."""

    def __init__(self) -> None:
        self.has_state = self.is_pending = False
        self._first: Optional[_First] = None
        #: The results that differ although the state is the same.
        self._random: Set[int] = set()

    def matters(self, function: Any, arguments: Sequence[Any]) -> bool:
        """``function`` is a copy from before a call that has worked. True also if it cannot be tried."""
        tries, self.has_state = _LATER_TRIES if self._first else _FIRST_TRIES, True
        has_worked, unlike = self._first is not None, 0
        try:
            for _ in range(tries):
                following = FunctionCopy(function).function
                given = self._first.arguments if self._first else arguments
                digests = _digests(following, given)
                if digests is not None:
                    self._first, has_worked = self._first or _First(function, given, digests), True
                    unlike += self._is_unlike(self._first, _First(function, given, digests))
                function = following
        except TakesFromStream:
            return True
        return unlike >= _LATER_TRIES or not has_worked

    def _is_unlike(self, first: _First, later: _First) -> bool:
        differing = {at for at, each in later.digests.items() if first.digests.get(at, each) != each}
        for function, arguments, digests in [first, later] * _REPEATS:
            if differing <= self._random:
                return False
            again = _digests(FunctionCopy(function).function, arguments) or digests
            self._random.update(at for at, each in digests.items() if again.get(at) != each)
        return not differing <= self._random


class _Places:
    """Of one function."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._last: Dict[int, str] = {}

    def matter(self, function: Any, arguments: Sequence[Any], result: Any) -> bool:
        """Whether a result that was the same for two batches stays so when the rows change places.

        Row numbers fit the rows in any order.
        """
        found = {
            at: each for at, each in enumerate(_arrays(result)) if self._has_rows(each) and each.dtype.kind in "biuf"
        }
        uneven = {at: _digest(each) for at, each in found.items() if np.diff(each.astype(float), 2, 0).any()}
        repeated, self._last = uneven.items() & self._last.items(), uneven
        moved = [np.roll(each, 1, 0) if self._has_rows(each) else each for each in arguments] if repeated else []
        if all(map(np.array_equal, moved, arguments)):
            return False
        with contextlib.suppress(TakesFromStream):
            return not repeated.isdisjoint((_digests(FunctionCopy(function).function, moved) or {}).items())
        return True

    def _has_rows(self, value: Any) -> bool:
        return self._batch_size > 1 and tuple(np.shape(value)[:1]) == (self._batch_size,)


def _digest(array: Any) -> str:
    return content_key(pickle.dumps(array))


def _digests(function: Any, arguments: Sequence[Any]) -> Optional[Dict[int, str]]:
    """Of each result. None if the call fails."""
    profiler, deadline = sys.getprofile(), time.monotonic() + _MAX_SECS

    def end_waiting(*_: Any) -> None:
        if time.monotonic() > deadline:
            raise TakesFromStream()

    try:
        sys.setprofile(end_waiting)
        return {at: _digest(each) for at, each in enumerate(_arrays(function(*copy.deepcopy(arguments))))}
    except Exception:
        return None
    finally:
        sys.setprofile(profiler)


def _arrays(result: Any) -> List[Any]:
    return [np.array(each) for each in leaves(result)]


def _only_passes_on(arguments: Sequence[Any], result: Any) -> bool:
    return all(any(np.array_equal(each, given) for given in arguments) for each in _arrays(result))
