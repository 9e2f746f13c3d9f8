"""Runs a piece of a pipeline in a session of its own, to learn the error that ``ignore_errors`` swallowed."""

import inspect
from typing import Any, List, Sequence, Tuple

from resilient_train._tf.core import internal, tf


def side_session(graph: Any) -> Any:
    """A CPU session with its own threads, since the caller may be holding one of the shared ones."""
    config = tf.ConfigProto(device_count={"GPU": 0}, use_per_session_threads=True, allow_soft_placement=True)
    config.inter_op_parallelism_threads = 2
    return tf.Session(graph=graph, config=config)


def outside_cluster(graph: Any) -> Any:
    """The graph, or a copy with no devices if its functions name a job. Soft placement does not get round that."""
    graph_def = graph.as_graph_def()
    nodes = [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]
    if not any("/job:" in node.device for node in nodes):
        return graph
    for node in nodes:
        node.device = ""
    with tf.Graph().as_default() as copy:
        tf.import_graph_def(graph_def, name="")
    copy._resilient_train_original = graph  # It keeps the functions of the py_funcs alive.
    return copy


def _outermost(tensor: Any) -> Any:
    """The tensor that a function's captured input stands for, through any depth of functions."""
    while getattr(getattr(tensor, "graph", None), "building_function", False):
        graph = tensor.graph
        if hasattr(graph, "extra_args"):
            pairs = zip(graph.extra_inputs, graph.extra_args)
        else:
            pairs = zip(graph.external_captures, graph.internal_captures)
        outer = [external for external, inside in pairs if inside is tensor]
        if not outer:
            raise LookupError("{} is made inside a function, so it cannot be made again".format(tensor.name))
        tensor = outer[0]
    return tensor


def copy_resources(tensors: Sequence[Any]) -> Tuple[List[Any], List[Any]]:
    """Copies tables and variables into the default graph. Returns the copies, and the ops that initialise them."""
    if not tensors:
        return [], []
    originals = [_outermost(tensor) for tensor in tensors]
    graph = originals[0].graph
    wanted = {tensor.op for tensor in originals}
    variables = graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES) + graph.get_collection(tf.GraphKeys.LOCAL_VARIABLES)
    initializers = graph.get_collection(tf.GraphKeys.TABLE_INITIALIZERS) + [v.initializer for v in variables]
    ops = [getattr(op, "op", op) for op in initializers]
    names = [tensor.name for tensor in originals] + [op.name for op in ops if wanted & {t.op for t in op.inputs}]
    extract = internal("framework.graph_util_impl").extract_sub_graph  # Its wrapper logs a deprecation.
    graph_def = inspect.unwrap(extract)(graph.as_graph_def(), [name.partition(":")[0] for name in names])
    graph_def.ClearField("library")
    for node in graph_def.node:
        node.device = ""
    copies = tf.import_graph_def(graph_def, return_elements=names)
    return copies[: len(originals)], copies[len(originals) :]
