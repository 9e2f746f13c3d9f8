"""The shapes of a traced function's results that follow from its ops alone. What ``set_shape`` claims may be untrue."""

from typing import Any, Dict, List, Sequence, Tuple

from resilient_train._tf import function_defs
from resilient_train._tf.core import outermost_graph, tf

#: These state a shape that nothing verifies: that of a loop's first turn, or one that they were told.
_UNVERIFIED = ("Exit", "RefExit", "PlaceholderWithDefault", "OptionalGetValue")


def result_shapes(definition: Any, shapes: Sequence[Any]) -> List[Any]:
    """For these shapes of its first arguments."""
    graph_def = tf.GraphDef(versions=outermost_graph().graph_def_versions)
    #: The name in a graph for each name in the function.
    names: Dict[str, str] = {}
    for index, (name, dtype) in enumerate(function_defs.arguments_of(definition)):
        shape = shapes[index] if index < len(shapes) else tf.TensorShape(None)
        attrs = {"dtype": tf.AttrValue(type=dtype), "shape": tf.AttrValue(shape=shape.as_proto())}
        graph_def.node.add(name=name, op="Placeholder", attr=attrs)
        names[name] = name + ":0"
    nodes = {node.name: node for node in definition.node_def}
    results = [reference for reference, _ in function_defs.results_of(definition)]
    pending = list(results)
    while pending:
        node = nodes.pop(function_defs.node_name(pending.pop()), None)
        if node is not None:
            names.update((name, "{}:{}".format(node.name, index)) for index, (name, _) in enumerate(_outputs(node)))
            graph_def.node.extend([_for_graph(node)])
            pending.extend(graph_def.node[-1].input)
    for node in graph_def.node:
        node.input[:] = [names[name] for name in node.input]
    try:
        with tf.Graph().as_default():
            found = tf.import_graph_def(graph_def, return_elements=[names[name] for name in results], name="")
    except ValueError:  # The shapes contradict each other, which a run would find out for itself.
        return [tf.TensorShape(None) for _ in results]
    return [tensor.shape for tensor in found]


def _outputs(node: Any) -> List[Tuple[str, int]]:
    signature = function_defs.op_def(node.op) or function_defs.find(node.op).signature
    attrs = function_defs.attrs_of(node, signature)
    return [
        ("{}:{}:{}".format(node.name, arg.name, index), dtype)
        for arg in signature.output_arg
        for index, dtype in enumerate(function_defs.types_of(arg, attrs))
    ]


def _for_graph(node: Any) -> Any:
    """Without its hints and control inputs. One that is not to be trusted becomes an op that promises no shape."""
    signature = function_defs.op_def(node.op)
    if node.op in _UNVERIFIED or signature is None or any("func" in attr.type for attr in signature.attr):
        types = tf.AttrValue.ListValue(type=[dtype for _, dtype in _outputs(node)])
        attrs = {"token": tf.AttrValue(s=b""), "Tin": tf.AttrValue(list={}), "Tout": tf.AttrValue(list=types)}
        return tf.NodeDef(name=node.name, op="PyFunc", attr=attrs)
    inputs = [name for name in node.input if not name.startswith("^")]
    return tf.NodeDef(name=node.name, op=node.op, input=inputs, attr=function_defs.attrs_of(node, signature))
