"""Queues that a loop fills itself, between its steps. It then takes out as many examples as it has put in."""

import threading
from typing import Any, Iterable, Set

from resilient_train._tf import graphs
from resilient_train._tf.attached import attached, attached_or_new


class CountedQueues:
    """Of one graph, by the names of their ops. A thread that only feeds a queue counts nothing."""

    def __init__(self) -> None:
        self.filled: Set[str] = set()
        self.uncounted: Set[str] = set()

    @classmethod
    def note(cls, graph: Any, filled: Iterable[str], closed: Iterable[str]) -> None:
        """Before a run of the script's that does this."""
        queues = attached_or_new(graph, cls)
        is_main = threading.current_thread() is threading.main_thread()
        (queues.filled if is_main else queues.uncounted).update(filled)
        queues.uncounted.update(closed)

    @classmethod
    def before(cls, op: Any) -> str:
        """The name of one whose examples come to an op, also through other queues. Empty if there is none."""
        queues = attached(op.graph, cls)
        counted = queues.filled - queues.uncounted if queues else set()
        seen, pending = set(), [op] if counted else []
        while pending:
            for pull in graphs.ops_before([pending.pop()], graphs.is_pull):
                queue = pull.inputs[0] if pull.type.startswith("QueueDequeue") else None
                if queue is None or queue.op.name in seen:
                    continue
                if queue.op.name in counted:
                    return queue.op.name
                seen.add(queue.op.name)
                pending += [each for each in queue.consumers() if each.type.startswith("QueueEnqueue")]
        return ""
