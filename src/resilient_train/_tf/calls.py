"""Runs a piece of a graph again and again, from many threads, with little overhead."""

import functools
import gc
from typing import Any, Callable, List, Sequence, Tuple

import numpy as np

from resilient_train._text import printable
from resilient_train._tf import c_api, graphs
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.core import VERSION, internal, tf
from resilient_train._tf.streams import Stream

_CALLING_THREAD = -1


class OwnGraph:
    """Is attached to a graph that the script knows nothing of."""


def _first_uses(goal: Any, feeds: Sequence[Any]) -> List[Any]:
    """The ops on the way to the op ``goal`` that take a fed tensor. As targets, they are left alone by Grappler.

    It would turn one whose value is not read into a control edge, and that has the fed op run: a dequeue, say.
    """
    fed = {tensor.name for tensor in feeds}

    def sources(op: Any) -> List[Any]:
        return [tensor.op for tensor in op.inputs if tensor.name not in fed] + list(op.control_inputs)

    needed = graphs.reached([goal], sources) - {goal} if fed else set()
    uses = dict.fromkeys(op for tensor in feeds for op in tensor.consumers())
    return [op for op in uses if op in needed and op.graph.is_fetchable(op) and not graphs.in_control_flow(op)]


def runner(session: Any, goal: Any, feeds: Sequence[Any] = (), in_caller: bool = False) -> Callable[..., List[int]]:
    """A function of values for ``feeds``. It runs the op ``goal``, or returns the int64 vector ``goal``.

    A failure raises ``OpError``, also where its message quotes binary data, which ``session.run`` does not survive.
    ``in_caller`` has the ops run in the calling thread, where that is possible.
    """
    options = tf.RunOptions(inter_op_thread_pool=_CALLING_THREAD) if in_caller and VERSION >= (1, 12) else None
    is_plain = isinstance(session, internal("client.session").BaseSession)
    is_op = isinstance(goal, tf.Operation)
    targets, fetches = ([goal, *_first_uses(goal, feeds)], []) if is_op else ([], [goal])
    if is_plain and c_api.IS_NEEDED:
        return c_api.Runner(session, targets, fetches, feeds, options)
    if is_plain and VERSION >= (2, 0) and not session.sess_str:
        wanted = internal("client.session").config_pb2.CallableOptions(
            feed=[tensor.name for tensor in feeds],
            fetch=[tensor.name for tensor in fetches],
            target=[op.name for op in targets],
            run_options=options,
        )
        call, types = session._make_callable_from_options(wanted), [tensor.dtype.as_numpy_dtype for tensor in feeds]

        def results(values: Sequence[Any]) -> Any:
            if session._closed:
                raise tf.errors.CancelledError(None, None, "The session is closed.")
            return call(*map(np.asarray, values, types))
    else:

        def results(values: Sequence[Any]) -> Any:
            return session.run(fetches + targets, {tensor.name: value for tensor, value in zip(feeds, values)})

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
        attached_or_new(feed.graph, OwnGraph)
        session = tf.Session(graph=feed.graph, config=tf.ConfigProto(device_count={"GPU": 0}))
        self._run = runner(session, fetch, [feed], in_caller=True)

    def __call__(self, data: bytes) -> List[int]:
        return self._run(data)


def iterate(stream: Stream) -> Tuple[Any, List[Any]]:
    """The initializer and the next element of an iterator that never reads ahead, as TensorFlow 2's would."""
    ops, attrs, variant = internal("ops.gen_dataset_ops"), stream.layout.attrs(), stream.variant
    if hasattr(ops, "options_dataset"):
        options = tf.data.Options()
        options.experimental_optimization.apply_default_optimizations = False
        if hasattr(options, "autotune"):
            options.autotune.enabled = False
        variant = ops.options_dataset(variant, options._to_proto().SerializeToString(), **attrs)
    resource = ops.iterator(shared_name="", container="", **attrs)
    return ops.make_iterator(variant, resource), list(ops.iterator_get_next(resource, **attrs))


def side_session(graph: Any) -> Any:
    """A CPU session with its own threads, since the caller may be holding one of the shared ones."""
    attached_or_new(graph, OwnGraph)
    config = tf.ConfigProto(device_count={"GPU": 0}, use_per_session_threads=True, allow_soft_placement=True)
    config.inter_op_parallelism_threads = 2
    config.gpu_options.visible_device_list = _visible_gpus()
    return tf.Session(graph=graph, config=config)


@functools.lru_cache(None)
def _visible_gpus() -> str:
    """Those of the user's sessions. TensorFlow 1 opens each GPU that is not hidden, even for a CPU session."""
    kind = internal("client.session").BaseSession
    kinds = [kind]
    for each in kinds:
        kinds += each.__subclasses__()
    # A list of all objects would hold a tuple that another thread is still building, and make that thread fail.
    configs = [getattr(each, "_config", None) for each in gc.get_referrers(*kinds) if issubclass(type(each), kind)]
    return next(filter(None, (config.gpu_options.visible_device_list for config in configs if config)), "")
