"""Graph functions: our own, and the ones that TensorFlow has traced from the user's code."""

import itertools
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Set

from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.core import VERSION, internal, outermost_graph, tf

#: Starts the name of each of our functions.
OWN = "resilient_train_"

PY_FUNC_OPS = frozenset(["PyFunc", "PyFuncStateless", "EagerPyFunc"])

_numbers = itertools.count()


class KeptAlive(List[Any]):
    """What a graph needs and does not refer to. TensorFlow holds the function of a ``py_func`` only weakly."""


class Layout(NamedTuple):
    """The types and shapes of a flat list of tensors."""

    types: List[Any]
    shapes: List[Any]

    @classmethod
    def of(cls, tensors: Sequence[Any]) -> "Layout":
        return cls([tensor.dtype for tensor in tensors], [tensor.shape for tensor in tensors])

    @classmethod
    def scalars(cls, *types: Any) -> "Layout":
        return cls(list(types), [tf.TensorShape([]) for _ in types])

    def then(self, other: "Layout") -> "Layout":
        return Layout(self.types + other.types, self.shapes + other.shapes)

    def part(self, start: int, stop: Optional[int] = None) -> "Layout":
        return Layout(self.types[start:stop], self.shapes[start:stop])

    def attrs(self) -> Dict[str, Any]:
        return {"output_types": self.types, "output_shapes": self.shapes}


class Function(NamedTuple):
    """A traced function from flat tensors to flat tensors."""

    handle: Any
    #: The tensors from outside that it uses.
    captures: List[Any]
    #: Of its results; for a function that returns a dataset, of that dataset's elements.
    layout: Layout


def trace(body: Callable[..., Sequence[Any]], inputs: Layout, name: str = "step") -> Function:
    """Traces one of our functions. ``Defun`` does that fast, without AutoGraph, and alike on every runtime."""
    results: List[Any] = []

    def with_shapes(*args: Any) -> List[Any]:
        for arg, shape in zip(args, inputs.shapes):
            arg.set_shape(shape)
        results.extend(tf.convert_to_tensor(result) for result in body(*args))
        return list(results)

    defun = internal("framework.function").Defun
    handle = defun(*inputs.types, func_name="{}{}_{}".format(OWN, name, next(_numbers)))(
        lambda *args: with_shapes(*args)
    )  # TensorFlow 1.12 refuses annotations.
    handle.add_to_graph(tf.get_default_graph())
    return Function(handle, list(handle.captured_inputs), Layout.of(results))


def with_lasting_state(function: Function, inputs: Layout) -> Function:
    """The same function, with random ops that keep their state from one dataset to the next.

    Before 1.13 each dataset makes its function's kernels anew, so a seeded op would repeat its first draw. The
    kernels of a function that is called, rather than inlined, are made once.
    """
    if VERSION >= (1, 13):
        return function

    def call(*args: Any) -> List[Any]:
        results = function.handle(*args, noinline=True)
        return list(results) if isinstance(results, (tuple, list)) else [results]

    return trace(call, inputs, "call")._replace(layout=function.layout)


def py_call(callback: Callable[..., Any], args: Sequence[Any], results: Layout, name: str = "py") -> List[Any]:
    scripts = internal("ops.script_ops")  # The public name logs a deprecation.
    tensors = getattr(scripts, "py_func_common", scripts.py_func)(callback, list(args), results.types, name=name)
    for tensor, shape in zip(tensors, results.shapes):
        tensor.set_shape(shape)
    return tensors


def called_names(node: Any) -> Iterator[str]:
    """The names that may be those of functions which a ``NodeDef`` calls."""
    yield node.op
    for attr in node.attr.values():
        if attr.HasField("func"):
            yield attr.func.name
        elif attr.HasField("list"):
            yield from (function.name for function in attr.list.func)


def nodes_of(function: Function) -> List[Any]:
    """The ``NodeDef`` of each op in a function, and in the functions that it calls."""
    graphs = [tf.get_default_graph(), outermost_graph(), getattr(function.handle, "graph", None)]
    library = {name: found for graph in graphs if graph for name, found in graph._functions.items()}
    library.update(getattr(function.handle, "_sub_functions", {}))
    nodes: List[Any] = []
    pending, seen = [function.handle], {""}
    while pending:
        definition = _definition(pending.pop())
        nodes.extend(definition.node_def)
        for node in definition.node_def:
            for name in set(called_names(node)) - seen:
                seen.add(name)
                pending.extend(library[key] for key in (name, name.encode()) if key in library)
    return nodes


def own_ops(function: Function) -> Set[str]:
    """The ops of the function's own body."""
    return {node.op for node in _definition(function.handle).node_def}


def _definition(handle: Any) -> Any:
    for name in ("function_def", "cached_definition", "definition"):
        if hasattr(handle, name):
            return getattr(handle, name)
    return handle._inference_function.definition


def stateful_ops(nodes: Sequence[Any]) -> Set[str]:
    registry = internal("framework.op_def_registry")
    lookup = registry.get if hasattr(registry, "get") else registry.get_registered_ops().get
    return {op for op in {node.op for node in nodes} if getattr(lookup(op), "is_stateful", False)}


def watch_py_funcs(graph: Any, nodes: Sequence[Any], on_error: Callable[[BaseException], None]) -> None:
    """Passes on each exception that the Python functions among ``nodes`` raise. TensorFlow keeps only its text."""
    scripts = internal("ops.script_ops")
    for node in nodes:
        if node.op in PY_FUNC_OPS:
            token = node.attr["token"].s.decode()
            registered = scripts._py_funcs._funcs.get(token)
            if registered is None:
                continue
            if node.op == "EagerPyFunc":
                registered._func = _watched(registered._func, on_error)
            else:
                scripts._py_funcs._funcs[token] = watched = _watched(registered, on_error)
                attached_or_new(graph, KeptAlive).append(watched)


def _watched(function: Callable[..., Any], on_error: Callable[[BaseException], None]) -> Callable[..., Any]:
    def py_func(*args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            on_error(error)
            raise

    return py_func
