"""The scope of the patches: one ``rt.train`` call, or one ``protect()`` block."""

import copy
import os
import threading
import weakref
from typing import Any, Callable, List, Optional, Tuple

from resilient_train._input.context import GraphInputs
from resilient_train._ledger import Ledger, Report
from resilient_train._policy import Policy
from resilient_train._tf.core import outermost_graph, tf
from resilient_train._training.call import TrainingCall
from resilient_train._training.custom_loop import CustomLoop
from resilient_train._training.record_iterator import RecordIterators
from resilient_train._training.run import Run
from resilient_train._user_files import file_system

_EVALUATED: "weakref.WeakKeyDictionary[Any, Tuple[Policy, Ledger]]" = weakref.WeakKeyDictionary()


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
        #: Each gets a training call, when one that has a model directory is about to begin.
        self.on_training: List[Callable[[TrainingCall], None]] = []
        #: Each is called once, when a training call has passed the checks that need no graph.
        self.before_graph: List[Callable[[Run], None]] = []
        #: Whether this is a parameter server or an evaluator, which leaves the checkpoints to the chief.
        self.is_serving = False
        self.has_met_eager_training = False
        self.record_iterators = RecordIterators(policy, lambda: self.ledger)
        self._model_dir = model_dir
        self._custom_loop: Optional[CustomLoop] = None
        self._thread = threading.local()

    @property
    def calls(self) -> List[Run]:
        """The protected calls that this thread is inside of."""
        return vars(self._thread).setdefault("calls", [])

    @property
    def custom_loop(self) -> CustomLoop:
        """The run of the sessions that belong to no call."""
        if self._custom_loop is None:
            self._custom_loop = CustomLoop(self.policy, self._model_dir)
        return self._custom_loop

    @property
    def ledger(self) -> Ledger:
        """For what this thread does now."""
        return self.calls[-1].ledger if self.calls else self.custom_loop.ledger

    def ledger_for(self, estimator: Any) -> Ledger:
        """Outside a training call, one serves all the evaluations of an Estimator, which may be thousands."""
        if self.calls:
            return self.calls[-1].ledger
        if _EVALUATED.get(estimator, (None, None))[0] != self.policy:
            directory = os.fsdecode(estimator.model_dir)
            _EVALUATED[estimator] = self.policy, Ledger(self.policy, directory, file_system(directory), "eval")
        return _EVALUATED[estimator][1]

    def for_call(self, policy: Optional[Policy]) -> "ProtectionScope":
        inner = copy.copy(self)
        vars(inner).update(policy=policy or self.policy, reports=[], _custom_loop=self.custom_loop)
        return inner

    def context(self) -> GraphInputs:
        """Of the graph that is being built. Its run may be known only later."""
        context = GraphInputs.of_graph()
        if not context.managed:
            context.adopt(self.policy)
            context.is_observed = True
        return context

    def run_of(self, graph: Any) -> Optional[Run]:
        """The run that a graph's new session belongs to."""
        run = Run.of(graph or outermost_graph())
        if run is None and self.is_block:
            run = self.custom_loop.run
            run.attach(graph or outermost_graph())
        return run

    def close(self, error: Optional[BaseException]) -> None:
        cause = self.record_iterators.explained(error)
        if self._custom_loop or isinstance(error, (tf.errors.OpError, UnicodeDecodeError)):
            self.custom_loop.end(cause or error, has_calls=bool(self.reports))
        if cause:
            raise cause
