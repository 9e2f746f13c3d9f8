"""Our own graph functions, and the calls of Python inside them."""

import functools
from typing import Any, Callable, Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.core import VERSION, internal, outermost_graph, tf
from resilient_train._tf.function_defs import OWN, edited, new_name, node_name

#: Is in the name of an op that only looks at the values of a function.
OBSERVER = "observer"
PY_FUNC_OPS = frozenset(["PyFunc", "PyFuncStateless", "EagerPyFunc"])

_PY_FUNC_TYPES = frozenset(
    "string bool half float16 float32 float64 int8 int16 int32 int64 uint8 uint16 complex64 complex128".split()
)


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

    @property
    def is_fully_defined(self) -> bool:
        return all(shape.is_fully_defined() for shape in self.shapes)

    def then(self, other: "Layout") -> "Layout":
        return Layout(self.types + other.types, self.shapes + other.shapes)

    def part(self, start: int, stop: Optional[int] = None) -> "Layout":
        return Layout(self.types[start:stop], self.shapes[start:stop])

    def attrs(self) -> Dict[str, Any]:
        return {"output_types": self.types, "output_shapes": self.shapes}


class Function(NamedTuple):
    """A traced function from flat tensors to flat tensors."""

    #: The function, or its name.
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
    handle = defun(*inputs.types, func_name=new_name(name))(
        lambda *args: with_shapes(*args)
    )  # TensorFlow 1.12 refuses annotations.
    # These spare it the graph optimiser, in the session and in each iterator. A resource may be on another device.
    is_local = all(tensor.dtype != tf.resource for tensor in handle.captured_inputs)
    marks = ["_tf_data_function"] + ["experimental_ints_on_device"] * (
        is_local and VERSION >= (2, 10)
    )  # Earlier ones warn.
    handle._set_c_attrs({name: tf.AttrValue(b=True) for name in marks})
    handle.add_to_graph(tf.get_default_graph())
    return Function(handle, list(handle.captured_inputs), Layout.of(results))


def after(needed: Sequence[Any], tensors: Sequence[Any]) -> List[Any]:
    """The tensors, once the ops or tensors ``needed`` have run."""
    with tf.control_dependencies([getattr(each, "op", each) for each in needed]):
        return [tf.identity(tensor) for tensor in tensors]


def as_results(values: Sequence[Any]) -> List[Any]:
    """For a ``py_func`` to return. NumPy's own string type would lose the zeros at the end of a string."""
    return [np.array(value, object) if isinstance(value, bytes) else value for value in values]


def fits_py_func(tensor_or_type: Any) -> bool:
    return getattr(tensor_or_type, "dtype", tensor_or_type).base_dtype.name in _PY_FUNC_TYPES


def py_call(callback: Callable[..., Any], args: Sequence[Any], results: Layout, name: str = OWN + "py") -> List[Any]:
    scripts = internal("ops.script_ops")  # The public name logs a deprecation.
    tensors = getattr(scripts, "py_func_common", scripts.py_func)(callback, list(args), results.types, name=name)
    attached_or_new(outermost_graph(), KeptAlive).append(callback)
    for tensor, shape in zip(tensors, results.shapes):
        tensor.set_shape(shape)
    return tensors


class PyFunc(NamedTuple):
    """An op that calls Python."""

    name: str
    op: str
    token: str


def py_funcs(nodes: Iterable[Any]) -> Tuple[PyFunc, ...]:
    """Among some ``NodeDef``s."""
    return tuple(PyFunc(each.name, each.op, each.attr["token"].s.decode()) for each in nodes if each.op in PY_FUNC_OPS)


def used_py_funcs(nodes: Sequence[Any], results: Iterable[str] = ()) -> Tuple[PyFunc, ...]:
    """Those of the script's whose values go into one of the nodes, or are among the results of a function."""
    given = [*results, *(name for node in nodes for name in node.input)]
    used = {node_name(name) for name in given if not name.startswith("^")}
    return py_funcs(node for node in nodes if node.name in used and OWN not in node.name.rpartition("/")[2])


def is_python_source(node: Any) -> bool:
    """Whether it is a ``py_func`` of the script's without arguments. What it gives may go by its calls so far."""
    return node.op in PY_FUNC_OPS and OWN not in node.name and all(name.startswith("^") for name in node.input)


def watch_py_funcs(graph: Any, nodes: Sequence[Any], on_error: Callable[[BaseException], None]) -> None:
    """Passes on each exception that the Python functions among ``nodes`` raise. TensorFlow keeps only its text."""
    wrap_py_funcs(graph, py_funcs(nodes), lambda function: _watched(function, on_error))


def wrap_py_funcs(graph: Any, ops: Iterable[PyFunc], wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Has these call ``wrap(their function)``, in any session."""

    def wrapped(function: Callable[..., Any]) -> Any:
        wrapper: Any = wrap(function)
        wrapper.__wrapped__ = function
        attached_or_new(graph, KeptAlive).append(wrapper)
        return wrapper

    registered = internal("ops.script_ops")._py_funcs._funcs
    for _, op, token in (each for each in ops if each.token in registered):
        if op == "EagerPyFunc":
            registered[token]._func = wrapped(registered[token]._func)
        else:
            registered[token] = wrapped(registered[token])


def _call_registered(token: str, *args: Any) -> Any:
    return internal("ops.script_ops")._py_funcs._funcs[token](*args)


def with_py_funcs_wrapped(definition: Any, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Any:
    """A copy of a function whose ``py_func`` ops call ``wrap(their function)``."""
    registry, copy = internal("ops.script_ops")._py_funcs, edited(definition)
    for node in copy.node_def:
        if node.op == "PyFunc":
            wrapped = wrap(functools.partial(_call_registered, node.attr["token"].s.decode()))
            attached_or_new(outermost_graph(), KeptAlive).append(wrapped)
            node.attr["token"].s = registry.insert(wrapped).encode()
    return copy


def add_observer(definition: Any, node: Any, strings: Sequence[str], callback: Callable[..., Any]) -> None:
    """Has a node of a function wait until ``callback`` has seen some of its strings. That returns an int64."""
    attached_or_new(outermost_graph(), KeptAlive).append(callback)
    observer = definition.node_def.add(name=new_name(OBSERVER), op="PyFunc", input=strings)
    observer.attr["token"].s = internal("ops.script_ops")._py_funcs.insert(callback).encode()
    observer.attr["Tin"].list.type.extend([tf.string.as_datatype_enum] * len(strings))
    observer.attr["Tout"].list.type.append(tf.int64.as_datatype_enum)
    node.input.append("^" + observer.name)


def _watched(function: Callable[..., Any], on_error: Callable[[BaseException], None]) -> Callable[..., Any]:
    def py_func(*args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            on_error(error)
            raise

    return py_func
