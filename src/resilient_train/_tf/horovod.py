"""The two collectives that the ranks of a Horovod job run for this library, in the session that trains."""

import json
import sys
import threading
from typing import Any, List, Optional

import numpy as np

from resilient_train._tf.core import tf
from resilient_train._tf.graphs import unfinalized

_MESSAGE_BYTES = 8192
#: Horovod pairs the ops of the ranks by their names.
_SCOPE = "resilient_train_ranks/"


class Collectives:
    """Adds its ops to a graph. ``of`` makes one."""

    def __init__(self, graph: Any, horovod: Any, may_join: bool) -> None:
        with unfinalized(graph), graph.as_default(), graph.name_scope(_SCOPE), graph.control_dependencies(None):
            with graph.device(None), graph.device("/cpu:0"):
                self._message = tf.placeholder(tf.int32, [_MESSAGE_BYTES], "message")
                self._received = horovod.broadcast(self._message, 0, name="broadcast")
                self._join = horovod.join() if may_join else None

    @classmethod
    def of(cls, graph: Any) -> Optional["Collectives"]:
        """None for a graph that has no collective of its own, since the other ranks need not be running it."""
        horovod = sys.modules.get("horovod.tensorflow")
        used = {op.type for op in graph.get_operations() if op.type.startswith("Horovod")}
        if horovod is None or not any("Allreduce" in name or "Allgather" in name for name in used):
            return None
        return cls(graph, horovod, hasattr(horovod, "join") and "HorovodJoin" not in used)

    def broadcast(self, session: Any, value: Any, timeout_secs: float) -> Any:
        """Rank 0's JSON value, or None if some rank does not take part in time. A collective cannot be cancelled."""
        text = json.dumps(value).encode("ascii")
        data = np.frombuffer((text if len(text) <= _MESSAGE_BYTES else b"null").ljust(_MESSAGE_BYTES), np.uint8)
        outcome: List[Any] = []

        def run() -> None:
            try:
                outcome.append(session.run(self._received, {self._message: data}))
            except Exception as error:
                outcome.append(error)

        thread = threading.Thread(target=run, name="resilient_train-broadcast", daemon=True)
        thread.start()
        thread.join(timeout_secs)
        if outcome and isinstance(outcome[0], Exception):
            raise outcome[0]
        return json.loads(outcome[0].astype(np.uint8).tobytes().decode("ascii")) if outcome else None

    def join(self, session: Any) -> None:
        """Waits until every rank has called this. Meanwhile this rank adds zeros to the others' allreduces."""
        if self._join is not None:
            session.run(self._join)
