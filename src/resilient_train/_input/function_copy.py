"""Copies a Python function with the state that it can reach, so that it can be tried without changing the script's."""

import argparse
import collections
import contextlib
import copy
import functools
import inspect
import io
import itertools
import numbers
import types
from typing import Any, Dict, Iterator, List, NoReturn, Set

import numpy as np

from resilient_train._frames import is_library, is_own

#: A longer container is data: it is copied, and its items are shared. A larger array is shared.
_MAX_ITEMS, _MAX_BYTES = 100, 1 << 20
_MAX_DEPTH = 12


class TakesFromStream(BaseException):
    """A copy has asked a generator, a file or a queue for what comes next, or waits for another thread."""


class _Stream:
    """Stands in for one that cannot be copied."""

    def __init__(self, stream: Any) -> None:
        self.stream, self._has_sought = stream, False

    def __iter__(self) -> "_Stream":
        return self

    def __next__(self) -> NoReturn:
        raise TakesFromStream()

    def __getattr__(self, name: str) -> Any:
        self._has_sought |= name == "seek"
        if name.startswith(("write", "put")):
            return lambda *args, **kwargs: None
        if name.startswith(("read", "get", "send", "next")) and not self._has_sought:
            raise TakesFromStream()
        return getattr(self.stream, name)


class FunctionCopy:
    """It follows closures, globals and the script's own objects. Those of libraries, such as generators of random
    numbers, are shared.

    Attributes:
        function: The copy.
        state: The numbers, lengths and small arrays in it.
        has_iterators: Whether there is more state than that.
    """

    def __init__(self, function: Any) -> None:
        function = inspect.unwrap(function, stop=lambda each: not is_library(getattr(each, "__globals__", {})))
        self._package = str(getattr(getattr(function, "func", function), "__module__", "")).partition(".")[0]
        self._copies: Dict[int, Any] = {}
        self._originals: List[Any] = []
        self._names: Dict[int, Set[str]] = collections.defaultdict(set)
        self.state: List[Any] = []
        self.has_iterators = False
        self.function = self._copy(function, 0)

    def _copy(self, value: Any, depth: int) -> Any:
        kind = type(value)  # ``isinstance`` would ask the object itself, which may be a lazy module.
        if issubclass(kind, numbers.Number):
            self.state.append(repr(value))
        if id(value) in self._copies or depth > _MAX_DEPTH:
            return self._copies.get(id(value), value)
        try:
            return self._copy_of_kind(kind, value, depth + 1)
        except Exception:  # Another thread has changed it, or its class does not allow this.
            return self._noted(value, value)

    def _copy_of_kind(self, kind: Any, value: Any, depth: int) -> Any:
        if kind is types.FunctionType:
            return self._function(value, depth) if is_own(value, self._package) else value
        if kind is types.MethodType:
            return kind(self._copy(value.__func__, depth), self._copy(value.__self__, depth))
        if kind is functools.partial:
            return kind(
                self._copy(value.func, depth), *self._copy(value.args, depth), **self._copy(value.keywords, depth)
            )
        if kind in (types.BuiltinMethodType, type(iter(()).__next__)) and not inspect.ismodule(value.__self__):
            return getattr(self._copy(value.__self__, depth), value.__name__, value)
        if kind in (staticmethod, classmethod):
            return kind(self._copy(value.__func__, depth))
        if issubclass(kind, type):
            return self._class(value, depth) if self._is_plain(value) else value
        if kind in (argparse.Namespace, types.SimpleNamespace) or self._is_plain(kind):
            new = self._noted(value, object.__new__(self._copy(kind, depth)) if self._is_plain(kind) else kind())
            vars(new).update({key: self._copy(each, depth) for key, each in list(vars(value).items())})
            return new
        if kind is tuple and len(value) <= _MAX_ITEMS:
            return tuple(self._copy(each, depth) for each in value)
        if issubclass(kind, (list, dict, set, collections.deque)):
            return self._container(value, depth)
        if kind is np.ndarray and value.nbytes <= _MAX_BYTES:
            self.state.append(hash(value.tobytes()))
            return self._noted(value, value.copy())
        if kind is _Stream or hasattr(kind, "__next__") or hasattr(kind, "get_nowait"):
            return self._noted(value, self._iterator(value.stream if kind is _Stream else value))
        return value

    def _noted(self, value: Any, new: Any) -> Any:
        self._originals.append(value)  # So that no other object gets its id.
        self._copies[id(value)] = new
        return new

    def _is_plain(self, kind: Any) -> bool:
        is_simple = type(kind).__module__ in ("builtins", "abc") and kind.__new__ is object.__new__
        return is_simple and bool(kind.__dictoffset__) and is_own(kind, self._package)

    def _iterator(self, value: Any) -> Any:
        self.has_iterators |= not isinstance(value, io.IOBase) or (not value.closed and value.readable())
        with contextlib.suppress(TypeError):  # A copy of any other would still take from the iterators inside it.
            if hasattr(value, "__length_hint__") or type(value) is itertools.count:
                return copy.copy(value)
        return _Stream(value)

    def _container(self, value: Any, depth: int) -> Any:
        new = self._noted(value, copy.copy(value))
        self.state.append(len(new))
        if len(new) <= _MAX_ITEMS and not isinstance(new, set):
            for key in list(new if isinstance(new, dict) else range(len(new))):
                new[key] = self._copy(new[key], depth)
        return new

    def _class(self, kind: Any, depth: int) -> Any:
        """A subclass. Its objects must not close the files that they share."""
        new = self._noted(kind, type(kind)(kind.__name__, (kind,), {"__module__": kind.__module__}))
        fields = {key: each for base in kind.__mro__[-2::-1] for key, each in vars(base).items()}
        for key, each in fields.items():
            if key in ("__call__", "__next__", "__getitem__") or not key.startswith(("__", "_abc")):
                setattr(new, key, self._copy(each, depth))
        new.__del__ = lambda _: None
        return new

    def _function(self, function: Any, depth: int) -> Any:
        code, given = function.__code__, function.__closure__ or ()
        fresh = [cell for cell in given if id(cell) not in self._copies]
        setters = [self._new_cell(cell) for cell in fresh]
        scope = self._scope(function.__globals__)
        new = types.FunctionType(code, scope, None, None, tuple(self._copies[id(cell)] for cell in given))
        self._noted(function, new)
        for cell, setter in zip(fresh, setters):
            with contextlib.suppress(ValueError):  # It is empty.
                setter(self._copy(cell.cell_contents, depth))
        new.__defaults__ = self._copy(function.__defaults__, depth)
        new.__kwdefaults__ = self._copy(function.__kwdefaults__, depth)
        vars(new).update(self._copy(vars(function), depth))
        self._copy_globals(scope, set(_names_in(code)), depth)
        return new

    def _new_cell(self, cell: Any) -> Any:
        """Returns what fills it. Python 3.6 has no other way."""
        contents = None

        def setter(value: Any) -> None:
            nonlocal contents
            contents = value

        self._noted(cell, (setter.__closure__ or ())[0])
        return setter

    def _scope(self, scope: Dict[str, Any]) -> Any:
        return self._copies[id(scope)] if id(scope) in self._copies else self._noted(scope, dict(scope))

    def _copy_globals(self, scope: Dict[str, Any], names: Set[str], depth: int) -> None:
        """Those with these names, also in the script's own modules among them."""
        fresh = names.intersection(scope) - self._names[id(scope)]
        self._names[id(scope)] |= fresh
        for name in sorted(fresh):
            value = scope[name]
            if type(value) is _Module or (type(value) is types.ModuleType and is_own(value, self._package)):
                scope[name] = _Module(self._scope(vars(value)))
            else:
                scope[name] = self._copy(value, depth)
        for name in sorted(names.intersection(scope)) if depth <= _MAX_DEPTH else ():
            if type(scope[name]) is _Module:
                self._copy_globals(vars(scope[name]), names - {name}, depth + 1)


class _Module:
    def __init__(self, scope: Dict[str, Any]) -> None:
        self.__dict__ = scope


def _names_in(code: Any) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)
