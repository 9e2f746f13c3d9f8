"""Reads and edits the ``FunctionDef`` of a function that TensorFlow has traced from the user's code."""

import itertools
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Sequence, Set, Tuple

from resilient_train._tf.core import VERSION, internal, outermost_graph, tf

#: Starts the name of each of our functions.
OWN = "resilient_train_"
#: Whether datasets share the kernels of a function, and so the state of its random ops. Before 1.13 each makes its own.
#: On 2.4 each gets one of several sets, so the releases around that one are not relied on.
SHARES_KERNELS = (1, 13) <= VERSION < (2, 0) or VERSION >= (2, 10)
_numbers = itertools.count()

#: A tensor inside a function, and its type as a ``DataType`` number.
Value = Tuple[str, int]


def new_name(what: str) -> str:
    return "{}{}_{}".format(OWN, what, next(_numbers))


def op_def(op: str) -> Any:
    """None for the name of a function."""
    registry = internal("framework.op_def_registry")
    if hasattr(registry, "get"):
        return registry.get(op)
    if not hasattr(outermost_graph(), "_get_op_def"):
        return registry.get_registered_ops().get(op)
    try:
        return outermost_graph()._get_op_def(op)
    except (KeyError, ValueError, tf.errors.OpError):
        return None


def op_names() -> List[str]:
    """Of all ops that this runtime has."""
    native = internal("framework.c_api_util").ApiDefMap()
    return list(native.op_names())


def has_attr(op: str, name: str) -> bool:
    return any(attr.name == name for attr in getattr(op_def(op), "attr", ()))


def attrs_of(node: Any, signature: Any) -> Dict[str, Any]:
    """Those of a ``NodeDef``, with its op's defaults, and without the private ones."""
    attrs = {attr.name: attr.default_value for attr in signature.attr if attr.HasField("default_value")}
    attrs.update({name: value for name, value in node.attr.items() if not name.startswith("_")})
    return attrs


def types_of(arg: Any, attrs: Dict[str, Any]) -> List[int]:
    """Of the tensors that one input or output of an op stands for."""
    if arg.type_list_attr:
        return list(attrs[arg.type_list_attr].list.type)
    return [arg.type or attrs[arg.type_attr].type] * (attrs[arg.number_attr].i if arg.number_attr else 1)


def find(name: str, graph: Any = None) -> Any:
    """The definition of a function of the graph that is being built, or of one around it. None if there is none."""
    graph = graph or tf.get_default_graph()
    while graph is not None:
        handle = graph._functions.get(name) or graph._functions.get(name.encode())
        if handle is not None:
            return handle.cached_definition if hasattr(handle, "cached_definition") else handle.definition
        graph = (getattr(graph, "outer_graph", None) or graph._outer_graph) if graph.building_function else None
    return None


def called_names(node: Any) -> Iterator[str]:
    """The names that may be those of functions which a ``NodeDef`` calls."""
    yield node.op
    for attr in node.attr.values():
        if attr.HasField("func"):
            yield attr.func.name
        elif attr.HasField("list"):
            yield from (function.name for function in attr.list.func)


def called_by(nodes: Iterable[Any]) -> List[Any]:
    """The definitions of the functions that nodes call, at any depth."""
    found: Dict[str, Any] = {}
    pending = list(nodes)
    while pending:
        for name in called_names(pending.pop()):
            if name not in found:
                found[name] = find(name)
                pending.extend(found[name].node_def if found[name] else ())
    return list(filter(None, found.values()))


def all_nodes(definition: Any) -> List[Any]:
    return [node for each in [definition, *called_by(definition.node_def)] for node in each.node_def]


def is_stateful(op: str) -> bool:
    return not find(op) and getattr(op_def(op), "is_stateful", False)


def node_name(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]


def ancestors(definition: Any, references: Iterable[str]) -> Set[str]:
    """The names of the nodes and arguments that these need, with their own."""
    inputs = {node.name: node.input for node in definition.node_def}
    found, pending = set(), list(references)
    while pending:
        name = node_name(pending.pop())
        if name not in found:
            found.add(name)
            pending.extend(inputs.get(name, ()))
    return found


def arguments_of(definition: Any) -> List[Value]:
    return [(arg.name, arg.type) for arg in definition.signature.input_arg]


def results_of(definition: Any) -> List[Value]:
    return [(definition.ret[arg.name], arg.type) for arg in definition.signature.output_arg]


def edited(
    definition: Any,
    arguments: Optional[Sequence[Value]] = None,
    results: Optional[Sequence[Value]] = None,
    without: Iterable[str] = (),
    replaced: Optional[Dict[str, str]] = None,
) -> Any:
    """A copy under a new name.

    Args:
        definition: Is not changed.
        arguments: In place of its own.
        results: In place of its own.
        without: The names of nodes to leave out.
        replaced: For the name of a node that is left out, the argument that stands for its one output.
    """
    copy, gone, stand_ins = type(definition)(), set(without), replaced or {}
    signature = copy.signature
    signature.name, signature.is_stateful = new_name("function"), definition.signature.is_stateful
    for name, value in definition.attr.items():
        if name != "_input_shapes" or arguments is None:
            copy.attr[name].CopyFrom(value)
    for name, dtype in arguments_of(definition) if arguments is None else arguments:
        signature.input_arg.add(name=name, type=dtype)
    for index, (reference, dtype) in enumerate(results_of(definition) if results is None else results):
        copy.ret[signature.output_arg.add(name=OWN + str(index), type=dtype).name] = stand_ins.get(
            node_name(reference), reference
        )
    for node in definition.node_def:
        if node.name not in gone:
            kept = copy.node_def.add()
            kept.CopyFrom(node)
            inputs = [name for name in node.input if not (name.startswith("^") and name[1:] in gone)]
            kept.input[:] = [stand_ins.get(node_name(name), name) for name in inputs]
            if gone and "_class" in kept.attr:
                del kept.attr["_class"]
    for name, node in getattr(definition, "control_ret", {}).items():
        if node not in gone:
            copy.control_ret[name] = node
            signature.control_output.append(name)
    return copy


def carrying(definition: Any, types: Sequence[Any], kept: int) -> Any:
    """A copy that takes tensors of ``types`` first. It returns those, ``kept`` arguments, and its results."""
    front = [("{}front{}".format(OWN, index), dtype.as_datatype_enum) for index, dtype in enumerate(types)]
    arguments = arguments_of(definition)
    return edited(definition, front + arguments, front + arguments[:kept] + results_of(definition))


def without_devices(definition: Any) -> Any:
    copy = edited(definition)
    for node in copy.node_def:
        node.device = ""
    return copy


def without_seeds(definition: Any) -> Any:
    """A copy whose random ops draw on their own, also in the functions that it calls."""
    copy = edited(definition)
    for node in copy.node_def:
        for name in {"seed", "seed2"}.intersection(node.attr):
            node.attr[name].i = 0
        for attr in node.attr.values():
            called = attr.HasField("func") and find(attr.func.name)
            if called and any("seed" in inner.attr for inner in all_nodes(called)):
                attr.func.name = add(without_seeds(called))
    return copy


def split_off(definition: Any, is_wanted: Callable[[Any], bool], width: int) -> Optional[Tuple[Any, Any]]:
    """Takes out the wanted nodes that have one output, need no argument and run in any case. None if there are none.

    Returns a function from the first ``width`` arguments to their outputs, and one that takes these too.
    """
    arguments = arguments_of(definition)
    names = {name for name, _ in arguments}
    names.update(node.name for node in definition.node_def if node.op.endswith(("Switch", "Enter")))
    nodes = [
        node
        for node in definition.node_def
        if is_wanted(node)
        and len(op_def(node.op).output_arg) == 1
        and names.isdisjoint(ancestors(definition, node.input))
    ]
    if not nodes:
        return None
    outputs, stand_ins = [], []
    for node in nodes:
        (arg,) = op_def(node.op).output_arg
        dtype = arg.type or node.attr[arg.type_attr].type
        outputs.append(("{}:{}:0".format(node.name, arg.name), dtype))
        stand_ins.append((new_name("draw"), dtype))
    needed = ancestors(definition, [node.name for node in nodes])
    first = edited(
        definition, arguments[:width], outputs, [n.name for n in definition.node_def if n.name not in needed]
    )
    replaced = {node.name: name for node, (name, _) in zip(nodes, stand_ins)}
    return first, edited(definition, arguments[:width] + stand_ins + arguments[width:], None, replaced, replaced)


def add(definition: Any) -> str:
    """Puts a function into the graph, and returns its name."""
    internal("framework.function")._from_definition(definition).add_to_graph(outermost_graph())
    return definition.signature.name


def call(definition: Any, arguments: Sequence[Any]) -> List[Any]:
    """The results of a function, in the graph or function that is being built."""
    function = internal("framework.function")._from_definition(definition)
    function._op_def = definition.signature  # TensorFlow 1.12 leaves it out.
    function.add_to_graph(tf.get_default_graph())
    results = function(*arguments)
    return list(results) if isinstance(results, (list, tuple)) else [results] * len(definition.signature.output_arg)


def as_graph(definition: Any, shapes: Sequence[Any]) -> Tuple[List[Any], List[Any]]:
    """Its arguments and its results, in a graph of their own. ``shapes`` are those of the first arguments."""
    called, arguments = called_by(definition.node_def), arguments_of(definition)
    shapes = [*shapes, *[tf.TensorShape(None)] * (len(arguments) - len(shapes))]
    with tf.Graph().as_default() as graph:
        import_functions(called)
        graph_def, names = internal("framework.function_def_to_graph").function_def_to_graph_def(definition, shapes)
        tf.import_graph_def(graph_def, name="")
    given, results = (
        [graph.get_tensor_by_name(names[n]) for n, _ in each] for each in (arguments, results_of(definition))
    )
    return given, results


def import_functions(definitions: Sequence[Any]) -> None:
    """Copies functions into the default graph, with no devices: soft placement does not get round a job's name."""
    graph_def = tf.get_default_graph().as_graph_def()
    graph_def.ClearField("node")
    graph_def.library.function.extend({each.signature.name: each for each in definitions}.values())
    for function in graph_def.library.function:
        for node in function.node_def:
            node.device = ""
    tf.import_graph_def(graph_def)
