"""One run of a session, whether it comes through ``Session.run`` or through a callable, as those of Keras do."""

import copy
from collections.abc import Mapping
from typing import Any, Callable, Dict, List, NamedTuple, Tuple

import numpy as np

from resilient_train._tf import graphs
from resilient_train._tf.core import tf


class RunCall(NamedTuple):
    session: Any
    fetches: Any
    feeds: Dict[Any, Any]
    #: Takes fetches and feeds, and runs them with the call's options, unobserved.
    run: Callable[[Any, Dict[Any, Any]], Any]
    #: The tensor that each of some placeholders stands for.
    connections: Dict[Any, Any] = {}

    def as_it_is(self) -> Any:
        return self.run(self.fetches, self.feeds)

    def flat_feeds(self) -> Dict[Any, Any]:
        """By tensor. A key may be a name, a sparse tensor or a nest."""
        flat: Dict[Any, Any] = {}
        for nested_key, nested_value in self.feeds.items():
            is_nest = isinstance(nested_key, tuple)
            pairs = _paired(nested_key, nested_value) if is_nest else [(nested_key, nested_value)]
            for key, value in pairs:
                tensors = graphs.elements_of(self.session.graph, key)
                is_ragged = hasattr(value, "nested_row_splits")
                parts = [value.flat_values, *value.nested_row_splits[::-1]] if is_ragged else value
                flat.update(zip(tensors, parts if len(tensors) > 1 else [value]))
        return flat


def _paired(key: Any, value: Any) -> List[Tuple[Any, Any]]:
    return [pair for both in zip(key, value) for pair in _paired(*both)] if isinstance(key, tuple) else [(key, value)]


def leaves(nested: Any) -> List[Any]:
    """Of a run's fetches or results. ``nest`` sorts keys, so it fails on a ``MonitoredSession``'s, which are hooks."""
    if isinstance(nested, Mapping):
        nested = list(nested.values())
    elif hasattr(type(nested), "__attrs_attrs__"):
        nested = [getattr(nested, field.name) for field in nested.__attrs_attrs__]
    return [leaf for part in nested for leaf in leaves(part)] if isinstance(nested, (list, tuple)) else [nested]


def with_leaves(nested: Any, change: Callable[[Any], Any]) -> Any:
    """The same structure, with each leaf changed."""
    kind: Any = type(nested)
    if isinstance(nested, Mapping):
        items = [(key, with_leaves(part, change)) for key, part in nested.items()]
        if not isinstance(nested, dict):
            return kind(items)
        changed = copy.copy(nested)  # A subclass may take other arguments.
        for key, part in items:
            changed[key] = part
        return changed
    if hasattr(kind, "__attrs_attrs__"):
        return kind(*[with_leaves(getattr(nested, field.name), change) for field in kind.__attrs_attrs__])
    if isinstance(nested, (list, tuple)):
        parts = [with_leaves(part, change) for part in nested]
        if hasattr(nested, "_fields"):
            return kind(*parts)
        return parts if isinstance(nested, list) else kind(parts)
    return change(nested)


class Callables:
    """Stands in for one that is made from ``CallableOptions``, with one for each set of fetches and feeds."""

    def __init__(self, session: Any, options: Any, make: Callable[[Any], Any]) -> None:
        find = session.graph.as_graph_element
        self._session, self._options, self._make = session, type(options).FromString(options.SerializeToString()), make
        self._fetches = [[find(name if ":" in name else name + ":0") for name in options.fetch]]
        self._fetches.append([find(name.partition(":")[0]) for name in options.target])
        self._fed = list(map(find, options.feed))
        self._connections = {find(each.to_tensor): find(each.from_tensor) for each in options.tensor_connection}
        self._made: Dict[Any, Any] = {}

    def call(self, values: Any, keywords: Dict[str, Any]) -> RunCall:
        """The first of its results is what the callable gives."""

        def run(fetches: Any, feeds: Dict[Any, Any]) -> Any:
            feeds = {**feeds, **{to: feeds[source] for to, source in self._connections.items() if source in feeds}}
            arrays = [np.asarray(value, tensor.dtype.as_numpy_dtype) for tensor, value in feeds.items()]
            results = iter(self._callable(tuple(leaves(fetches)), tuple(feeds))(*arrays, **keywords))
            return with_leaves(fetches, lambda leaf: None if isinstance(leaf, tf.Operation) else next(results))

        return RunCall(self._session, self._fetches, dict(zip(self._fed, values)), run, self._connections)

    def _callable(self, fetches: Tuple[Any, ...], fed: Tuple[Any, ...]) -> Any:
        if (fetches, fed) not in self._made:
            options = type(self._options)(
                feed=[tensor.name for tensor in fed],
                fetch=[each.name for each in fetches if not isinstance(each, tf.Operation)],
                target=[each.name for each in fetches if isinstance(each, tf.Operation)],
                run_options=self._options.run_options,
            )
            for to, source in self._connections.items():
                if to not in fed:
                    options.tensor_connection.add(from_tensor=source.name, to_tensor=to.name)
            self._made[fetches, fed] = self._make(options)
        return self._made[fetches, fed]
