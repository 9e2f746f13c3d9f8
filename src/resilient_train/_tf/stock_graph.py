"""Keeps our ops apart from the script's, so that its graph has stock's seeds, and is saved as stock would save it."""

import contextlib
import functools
import threading
from typing import Any, Dict, Iterable, Iterator, List, Set

from resilient_train._tf import function_defs
from resilient_train._tf.attached import attached, attached_or_new, wrap_method
from resilient_train._tf.core import VERSION, internal, outermost_graph, tf
from resilient_train._tf.function_defs import OWN, called_names, node_name

#: Whether a random op's seed is the number of ops before it. Later releases count the random ops alone, and the
#: oldest ones need that number for their gradients.
_SEEDS_COUNT_OPS = VERSION >= (1, 12) and not hasattr(internal("framework.random_seed"), "_graph_to_seed_dict")
#: A meta graph has these collections, and cannot be imported without the ops in them.
_CONTEXTS = (tf.GraphKeys.COND_CONTEXT, tf.GraphKeys.WHILE_CONTEXT)


class _OwnOps:
    """Of a graph, or of a function that is being traced."""

    def __init__(self) -> None:
        self.names: Set[str] = set()
        self.is_open = False
        #: A save on another thread must not see a part of them.
        self.lock = threading.RLock()


class _Changes:
    """Of a graph. All goes by name."""

    def __init__(self) -> None:
        #: For each of the script's ops that has been changed, its inputs as they were.
        self.inputs: Dict[str, List[str]] = {}
        #: For a node of ours, the one that it stands for: in the graph, and where a function has a copy of both.
        self.in_graph: Dict[str, str] = {}
        self.in_functions: Dict[str, str] = {}


def ops_since(graph: Any, version: int) -> List[Any]:
    """Those that have been added since the graph had this version."""
    return graph.get_operations()[version - graph.version :] if graph.version > version else []


@functools.lru_cache(None)
def _counting_as_stock(kind: Any) -> Any:
    """A subclass, since the script goes on building its graph where no patch is in place."""

    def last_id(graph: Any) -> int:
        return int(kind._last_id.fget(graph)) - len(attached_or_new(graph, _OwnOps).names)

    return type(kind.__name__, (kind,), {"_last_id": property(last_id), "__module__": kind.__module__})


def _changes(graph: Any) -> _Changes:
    if attached(graph, _Changes) is None:
        wrap_method(graph, "as_graph_def", lambda *args, **kwargs: _as_stock(graph, *args, **kwargs))
        if _SEEDS_COUNT_OPS:
            graph.__class__ = _counting_as_stock(graph.__class__)
    return attached_or_new(graph, _Changes)


@contextlib.contextmanager
def own_ops(graph: Any = None) -> Iterator[None]:
    """For the ops that stock TensorFlow would not have made."""
    graph = graph or tf.get_default_graph()
    own = attached_or_new(graph, _OwnOps)
    if not graph.building_function:
        _changes(graph)
    with own.lock:
        first, contexts = graph.version, [len(graph.get_collection(key)) for key in _CONTEXTS]
        was_open, own.is_open = own.is_open, True
        try:
            yield
        finally:
            own.is_open = was_open
            if graph.version > first and not was_open:
                own.names.update(op.name for op in ops_since(graph, first))
                for key, length in zip(_CONTEXTS, contexts):
                    del graph._collections.get(key, [])[length:]


@contextlib.contextmanager
def own_scope(what: str) -> Iterator[None]:
    """The same in the default graph, under names that leave those of the script's later ops as they are."""
    with own_ops(), tf.name_scope(None), tf.name_scope(function_defs.new_name(what)):
        yield


def stands_for(ours: Any, stock: Any) -> None:
    """For two tensors or ops. The outputs of their ops go together by number."""
    graph, changes = tf.get_default_graph(), _changes(outermost_graph())
    if graph.building_function:
        ours, stock = (each if each.graph is graph else _copied(each, graph) for each in (ours, stock))
    table = changes.in_functions if graph.building_function else changes.in_graph
    table[getattr(ours, "op", ours).name] = getattr(stock, "op", stock).name


def _copied(tensor: Any, function: Any) -> Any:
    """Into the function of a one-shot iterator. That has a list of the datasets which it may copy."""
    allowed, pending = set(), [tensor.op]
    while pending:
        op = pending.pop()
        if op not in allowed and ("Dataset" in op.type or op.type.startswith(("Dummy", "Identity"))):
            allowed.add(op)
            pending += [each.op for each in op.inputs]
    for name in ("_whitelisted_stateful_ops", "_allowlisted_stateful_ops"):
        setattr(function, name, allowed.union(getattr(function, name, ())))
    return function.capture(tensor)


def change_input(op: Any, index: int, tensor: Any) -> None:
    _note_inputs(op)
    op._update_input(index, tensor)


def change_control_inputs(op: Any, awaited: Iterable[Any]) -> None:
    _note_inputs(op)
    op._remove_all_control_inputs() if hasattr(op, "_remove_all_control_inputs") else op._control_inputs.clear()
    op._add_control_inputs(list(awaited))


def _note_inputs(op: Any) -> None:
    _changes(op.graph).inputs.setdefault(op.name, list(op.node_def.input))


def as_it_is(graph: Any) -> Any:
    """The ``GraphDef`` with our ops."""
    return type(graph).as_graph_def(graph)


def stock_of(guarded: Any, graph: Any) -> Any:
    """For the variant of a dataset, or the definition of a function that makes one. None if it has no guards."""
    changes = attached(graph, _Changes) or _Changes()
    if isinstance(guarded, tf.Tensor):
        name = changes.in_graph.get(guarded.op.name)
        return graph.get_operation_by_name(name).outputs[0] if name else None
    factory = function_defs.edited(guarded)
    return factory if _rewire_function(factory, changes.in_functions) else None


def _as_stock(graph: Any, *args: Any, **kwargs: Any) -> Any:
    ours = attached_or_new(graph, _OwnOps)
    with ours.lock:
        definition, changes, own = type(graph).as_graph_def(graph, *args, **kwargs), _changes(graph), set(ours.names)
    if not (own or changes.in_functions):
        return definition
    for node in (node for node in definition.node if node.name not in own):
        node.input[:] = [_rewired(each, changes.in_graph) for each in changes.inputs.get(node.name, node.input)]
    _keep_needed(definition.node, [node.name for node in definition.node if node.name not in own])
    _rewire_colocation(definition.node, changes.in_graph, own)
    functions = {each.signature.name: each for each in definition.library.function}
    for function in functions.values():
        _rewire_function(function, changes.in_functions)
    needed = {name for name in functions if not name.startswith(OWN)}
    pending = [*definition.node, *(node for name in needed for node in functions[name].node_def)]
    while pending:
        for name in set(called_names(pending.pop())).intersection(functions) - needed:
            needed.add(name)
            pending.extend(functions[name].node_def)
    _remove(definition.library.function, lambda function: function.signature.name not in needed)
    return definition


def _rewired(reference: str, table: Dict[str, str]) -> str:
    name = node_name(reference)
    return _rewired(reference.replace(name, table[name], 1), table) if name in table else reference


def _rewire_colocation(nodes: Any, table: Dict[str, str], own: Set[str]) -> None:
    """An iterator names the op of its dataset there, and an import fails on a name that is not in the graph."""
    gone = own.difference(node.name for node in nodes)
    for node in (node for node in nodes if "_class" in node.attr):
        groups = node.attr["_class"].list.s
        names = [_rewired(each.decode().rpartition("loc:@")[2], table) for each in groups]
        groups[:] = [b"loc:@" + name.encode() for name in names if name not in gone]


def _rewire_function(function: Any, table: Dict[str, str]) -> bool:
    """For the function that makes the dataset of a one-shot iterator."""
    ours = table.keys() & {node.name for node in function.node_def}
    if ours:
        for node in function.node_def:
            node.input[:] = [_rewired(each, table) for each in node.input]
        function.ret.update({key: _rewired(value, table) for key, value in function.ret.items()})
        _keep_needed(function.node_def, function.ret.values())
    return bool(ours)


def _keep_needed(nodes: Any, references: Iterable[str]) -> None:
    inputs = {node.name: node.input for node in nodes}
    needed: Set[str] = set()
    pending = list(references)
    while pending:
        name = node_name(pending.pop())
        if name not in needed:
            needed.add(name)
            pending.extend(inputs.get(name, ()))
    _remove(nodes, lambda node: node.name not in needed)


def _remove(messages: Any, is_unwanted: Any) -> None:
    for index in reversed([index for index, message in enumerate(messages) if is_unwanted(message)]):
        del messages[index]
