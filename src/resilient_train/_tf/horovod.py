"""The collectives that the ranks of a Horovod job run for this library."""

import contextlib
import json
import sys
import threading
from typing import Any, Callable, List

import numpy as np

from resilient_train._tf.core import tf
from resilient_train._tf.sessions import BaseSession

_MODULE = "horovod.tensorflow"
_MESSAGE_BYTES = 8192
#: Horovod pairs the ops of the ranks by their names.
_SCOPE = "resilient_train_ranks/"


def has_collectives(graph: Any) -> bool:
    """Whether the other ranks must be running this graph too."""
    types = {op.type for op in graph.get_operations()} if _MODULE in sys.modules else set()
    return any(name.startswith("Horovod") and ("Allreduce" in name or "Allgather" in name) for name in types)


class Collectives:
    """They have a session of their own. A collective cannot be cancelled, and would keep its session from closing."""

    def __init__(self, training_session: Any) -> None:
        horovod = sys.modules[_MODULE]
        joins_itself = any(op.type == "HorovodJoin" for op in training_session.graph.get_operations())
        with tf.Graph().as_default() as graph, graph.name_scope(_SCOPE), graph.device("/cpu:0"):
            self._message = tf.placeholder(tf.int32, [_MESSAGE_BYTES], "message")
            self._received = horovod.broadcast(self._message, 0, name="broadcast")
        self._can_join = hasattr(horovod, "join") and not joins_itself
        self._training_session = training_session
        self._session = BaseSession("", graph, training_session._config)

    def broadcast(self, value: Any, timeout_secs: float) -> Any:
        """Rank 0's JSON value, or None if some rank does not take part in time."""
        text = json.dumps(value).encode("ascii")
        data = np.frombuffer((text if len(text) <= _MESSAGE_BYTES else b"null").ljust(_MESSAGE_BYTES), np.uint8)
        outcome: List[Any] = []

        def run() -> None:
            try:
                outcome.append(self._session.run(self._received, {self._message: data}))
            except Exception as error:
                outcome.append(error)

        thread = threading.Thread(target=run, name="resilient_train-broadcast", daemon=True)
        thread.start()
        thread.join(timeout_secs)
        if outcome and isinstance(outcome[0], Exception):
            raise outcome[0]
        return json.loads(outcome[0].astype(np.uint8).tobytes().decode("ascii")) if outcome else None

    def join(self, steps: int) -> None:
        """Waits until every rank has called this, with the number of steps that it has taken.

        Meanwhile this rank adds zeros to the others' allreduces, and misses their updates. So if rank 0, which saves,
        has missed any, all ranks take the variables of the last.
        """
        if not self._can_join:
            return
        # A Horovod that is built for NCCL has this op for the GPU alone, so it gets no device, and a graph of its own.
        with tf.Graph().as_default() as graph, graph.name_scope(_SCOPE):
            joined = sys.modules[_MODULE].join()
        session = BaseSession("", graph, self._training_session._config)
        with contextlib.closing(session):
            last = session.run(joined)
        if not last:  # An old Horovod does not say.
            return
        from_first, from_last = self._copier(0), self._copier(int(last))
        if from_last(np.int64(steps)) > from_first(np.int64(steps)):
            for variable in self._training_session.graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES):
                if variable.dtype.base_dtype != tf.string:
                    variable.load(from_last(self._training_session.run(variable)), self._training_session)

    def _copier(self, root: int) -> Callable[[Any], Any]:
        """Gives a function from this rank's array to the root's."""
        with self._session.graph.as_default() as graph, graph.name_scope(_SCOPE), graph.device("/cpu:0"):
            data = tf.placeholder(tf.uint8, [None])
            received = sys.modules[_MODULE].broadcast(data, root, name="copy_from_{}".format(root))

        def copy(array: Any) -> Any:
            theirs = self._session.run(received, {data: np.frombuffer(array.tobytes(), np.uint8)})
            return theirs.view(array.dtype).reshape(array.shape)

        return copy
