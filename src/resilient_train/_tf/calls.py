"""Runs a piece of a graph again and again, from many threads, with little overhead."""

import inspect
from typing import Any, Callable, List, Sequence, Tuple

import numpy as np

from resilient_train._text import printable
from resilient_train._tf import c_api
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.core import VERSION, internal, tf
from resilient_train._tf.functions import KeptAlive

_CALLING_THREAD = -1


def runner(session: Any, goal: Any, feeds: Sequence[Any] = (), in_caller: bool = False) -> Callable[..., List[int]]:
    """A function of values for ``feeds``. It runs the op ``goal``, or returns the int64 vector ``goal``.

    A failure raises ``OpError``, also where its message quotes binary data, which ``session.run`` does not survive.
    ``in_caller`` has the ops run in the calling thread, where that is possible.
    """
    options = tf.RunOptions(inter_op_thread_pool=_CALLING_THREAD) if in_caller and VERSION >= (1, 12) else None
    is_plain = isinstance(session, internal("client.session").BaseSession)
    if is_plain and c_api.IS_NEEDED:
        return c_api.Runner(session, goal, feeds, options)
    is_op = isinstance(goal, tf.Operation)
    if is_plain and VERSION >= (2, 0) and not session.sess_str:
        wanted = internal("client.session").config_pb2.CallableOptions(
            feed=[tensor.name for tensor in feeds], run_options=options, **{"target" if is_op else "fetch": [goal.name]}
        )
        call, types = session._make_callable_from_options(wanted), [tensor.dtype.as_numpy_dtype for tensor in feeds]

        def results(values: Sequence[Any]) -> Any:
            if session._closed:
                raise tf.errors.CancelledError(None, None, "The session is closed.")
            return call(*map(np.asarray, values, types))
    else:

        def results(values: Sequence[Any]) -> Any:
            return session.run([goal], {tensor.name: value for tensor, value in zip(feeds, values)})

    def run(*values: Any) -> List[int]:
        try:
            found = results(values)
        except UnicodeDecodeError as error:
            raise tf.errors.InvalidArgumentError(None, None, printable(error.object, keep_newlines=True)) from None
        return [] if is_op else found[0].tolist()

    return run


def error_of(run: Callable[..., object], *values: Any) -> Any:
    """The ``OpError`` of a call, or None."""
    try:
        run(*values)
    except tf.errors.OpError as error:
        return error
    return None


class GraphCallable:
    """From the scalar string ``feed`` to the int64 vector ``fetch``, on the CPU and in the caller's thread."""

    def __init__(self, feed: Any, fetch: Any) -> None:
        session = tf.Session(graph=feed.graph, config=tf.ConfigProto(device_count={"GPU": 0}))
        self._run = runner(session, fetch, [feed], in_caller=True)

    def __call__(self, data: bytes) -> List[int]:
        return self._run(data)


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
    attached_or_new(copy, KeptAlive).append(graph)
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
