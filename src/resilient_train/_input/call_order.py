"""Finds out whether what a Python function gives depends on how often it has been called.

Where a call changes what the function can reach, copies of it from different times get the same arguments.
"""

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


def watched(function: Callable[..., Any], refuse: Callable[[str], None]) -> Callable[..., Any]:
    """``refuse`` gets the function's name, and raises."""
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
            if has_moved and not _only_passes_on(arguments, result) and order.matters(before.function, arguments):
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


def _digests(function: Any, arguments: Sequence[Any]) -> Optional[Dict[int, str]]:
    """Of each result. None if the call fails."""
    profiler, deadline = sys.getprofile(), time.monotonic() + _MAX_SECS

    def end_waiting(*_: Any) -> None:
        if time.monotonic() > deadline:
            raise TakesFromStream()

    try:
        sys.setprofile(end_waiting)
        return {
            at: content_key(pickle.dumps(each)) for at, each in enumerate(_arrays(function(*copy.deepcopy(arguments))))
        }
    except Exception:
        return None
    finally:
        sys.setprofile(profiler)


def _arrays(result: Any) -> List[Any]:
    return [np.array(each) for each in leaves(result)]


def _only_passes_on(arguments: Sequence[Any], result: Any) -> bool:
    return all(any(np.array_equal(each, given) for given in arguments) for each in _arrays(result))
