"""The scope of the patches: one ``rt.train`` call, or one ``protect()`` block."""

import copy
import threading
from typing import Any, Callable, List, Optional

from resilient_train._input.context import InputContext
from resilient_train._ledger import Report
from resilient_train._policy import Policy
from resilient_train._tf.core import outermost_graph
from resilient_train._training.custom_loop import CustomLoopRun
from resilient_train._training.run import Run


class ProtectionScope:
    """Args:
    policy: For all runs in the scope.
    model_dir: For the ledger of sessions that come with no directory.
    is_block: Whether all sessions are protected, or only those of an Estimator or of Slim.
    """

    def __init__(self, policy: Policy, model_dir: Optional[str] = None, is_block: bool = False) -> None:
        self.policy = policy
        self.is_block = is_block
        #: Of the training calls that have finished.
        self.reports: List[Report] = []
        #: Each gets the run, when a training call that has a model directory is about to begin.
        self.on_training: List[Callable[[Run], None]] = []
        self._model_dir = model_dir
        self._custom_loop: Optional[CustomLoopRun] = None
        self._thread = threading.local()

    @property
    def calls(self) -> List[Run]:
        """The protected calls that this thread is inside of."""
        return vars(self._thread).setdefault("calls", [])

    @property
    def custom_loop(self) -> CustomLoopRun:
        """The run of the sessions that belong to no call."""
        if self._custom_loop is None:
            self._custom_loop = CustomLoopRun(self.policy, self._model_dir)
        return self._custom_loop

    def for_call(self, policy: Optional[Policy]) -> "ProtectionScope":
        inner = copy.copy(self)
        vars(inner).update(policy=policy or self.policy, reports=[], _custom_loop=self.custom_loop)
        return inner

    def context(self) -> InputContext:
        """Of the graph that is being built. Its run may be known only later."""
        context = InputContext.of_graph()
        if not context.managed:
            context.adopt(self.policy)
        return context

    def run_of(self, graph: Any) -> Optional[Run]:
        """The run that a graph's new session belongs to."""
        run = Run.of(graph or outermost_graph())
        if run is None and self.is_block:
            run = self.custom_loop
            run.attach(graph or outermost_graph())
        return run

    def close(self, error: Optional[BaseException]) -> None:
        if self._custom_loop:
            self._custom_loop.end(error)
