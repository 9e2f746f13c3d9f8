"""What the guards of one graph share."""

import contextlib
import threading
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional

from resilient_train._input.dataset_ops import row_of
from resilient_train._input.downstream import Downstream, GuardSite
from resilient_train._input.relay import ErrorRelay
from resilient_train._input.skips import SkipRecorder
from resilient_train._ledger import Ledger
from resilient_train._policy import Policy, resolve
from resilient_train._retry import Retrier
from resilient_train._tf import datasets, tf
from resilient_train._tf.attached import attached, attached_or_new
from resilient_train._tf.core import outermost_graph
from resilient_train._tf.iterators import datasets_behind
from resilient_train._user_files import file_system


class QueuedBatch(NamedTuple):
    """Is attached to the dequeue op at the end of a pipeline."""

    pipeline: Any
    tags: Any
    feature_names: List[str]
    #: Takes the values and the tags that a closed queue has left, as too few for a batch.
    remainder: List[Any]


class GraphInputs:
    def __init__(self) -> None:
        self.policy = Policy()
        self.mode = "train"
        #: One for each guarded dataset or chain of queues.
        self.pipelines: List[Any] = []
        self.errors = ErrorRelay()
        self.skips = SkipRecorder(self)
        #: Is told of a session before each of its queue runners starts.
        self.before_runner: Callable[[Any], None] = lambda session: None
        #: Whether a run owns the ledger, and will write its summary.
        self.managed = False
        #: Whether its runs are going to be seen, as in a protected block.
        self.is_observed = False
        self.has_guards = False
        self.saved_iterators: List[Any] = []
        self._found: Dict[Any, Any] = {}
        self._has_own_policy = False
        self._lock = threading.RLock()
        self._ledger: Optional[Ledger] = None
        self._model_dir: Optional[str] = None

    @classmethod
    def of_graph(cls, policy: Optional[Policy] = None, model_dir: Optional[str] = None) -> "GraphInputs":
        """Of the graph that is being built. A policy or a directory that is given takes effect."""
        context = attached_or_new(outermost_graph(), GraphInputs)
        context.configure(policy, model_dir)
        return context

    def configure(self, policy: Optional[Policy], model_dir: Optional[str]) -> None:
        if policy is not None:
            self.policy, self._has_own_policy = resolve(policy), True
            self.set_mode(self.mode)
        self._model_dir = model_dir or self._model_dir

    def set_mode(self, mode: str) -> None:
        self.mode = mode
        self.skips.budget.configure(self.policy, mode)

    def join_run(self, ledger: Ledger, policy: Policy, mode: str) -> None:
        """From now on the run's ledger is used, and its policy unless the guards were given one."""
        if self._ledger and not self.managed and not self._ledger.model_dir:
            ledger.take_over(self._ledger)  # The warnings from building the graph.
        self._ledger, self.managed, self.is_observed, self.mode = ledger, True, True, mode
        self.adopt(policy)

    def adopt(self, policy: Policy) -> None:
        self.policy = self.policy if self._has_own_policy else policy
        self.set_mode(self.mode)

    def new_site(self, follow: Callable[[], Downstream], in_order: bool = True) -> GuardSite:
        self.has_guards = True
        return GuardSite(follow, in_order)

    def pipeline_at(self, holder: Any) -> Any:
        """For an iterator or a dequeue op: the pipeline whose last batch it gave. None if a buffer is in between."""
        key = holder, self.skips.uses.initializers.get(holder.name)
        if key not in self._found:
            self._found[key] = self.pipeline_of(*key)
        queued = attached(holder, QueuedBatch)
        return queued.pipeline if queued else self._found[key]

    def pipeline_of(self, iterator: Any, initializer: Any) -> Any:
        """As the graph is now."""
        names = [node.name for node in datasets_behind(iterator, initializer, lambda kind: row_of(kind).is_annotation)]
        return next((each for each in self.pipelines if any(each.marker in name for name in names)), None)

    def note_pipeline(self, iterator: Any, initializer: Any, pipeline: Any) -> None:
        """For an initializer of our own."""
        self._found[iterator, initializer] = pipeline

    @contextlib.contextmanager
    def real_errors(self) -> Iterator[None]:
        """Raises a guard's own exception in place of what TensorFlow has made of it."""
        try:
            yield
        except tf.errors.OpError as error:
            if self.errors.failure is None and isinstance(error, tf.errors.OutOfRangeError) and self.has_guards:
                self.skips.end_of_input()
            real = self.errors.behind(error)
            if real is not error:
                raise real from real.__cause__
            raise

    @property
    def model_dir(self) -> Optional[str]:
        return self._ledger.model_dir if self._ledger and self._ledger.model_dir else self._model_dir

    @property
    def ledger(self) -> Ledger:
        with self._lock:
            self._ledger = self._ledger or Ledger(self.policy, role=self.mode)
            if self._model_dir and not self._ledger.model_dir:
                self._ledger.store_in(self._model_dir, file_system(self._model_dir))
            return self._ledger

    def retrier(self) -> Retrier:
        return Retrier(self.policy, self.ledger.record_retry)


def supported(context: GraphInputs) -> bool:
    """Whether ``tf.data`` can be guarded on this runtime. If not, says so once."""
    if not datasets.SUPPORTED:
        context.ledger.warn_once(
            "tf.data is not guarded on this TensorFlow: that needs 1.12 to 2.15. A fault in it stops the run."
        )
    return datasets.SUPPORTED
