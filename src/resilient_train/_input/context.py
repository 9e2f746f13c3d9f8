"""The state that the guards of one graph share: its policy, its budget and its ledger."""

import collections
import contextlib
import threading
from typing import (
    Any,
    Callable,
    Deque,
    Dict,
    Hashable,
    Iterator,
    List,
    NamedTuple,
    NoReturn,
    Optional,
    Sequence,
    Set,
    Tuple,
)

from resilient_train._errors import PairingError, ResilientTrainError
from resilient_train._input.dataset_ops import Position, row_of
from resilient_train._input.downstream import Downstream
from resilient_train._input.left_out import LeftOut
from resilient_train._input.naming import NamedExample
from resilient_train._input.provenance import Source
from resilient_train._input.rerun import is_quoted
from resilient_train._ledger import Ledger, content_key
from resilient_train._ledger.budget import Budget
from resilient_train._policy import Policy, resolve
from resilient_train._retry import Retrier
from resilient_train._tf import datasets, tf
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.core import outermost_graph
from resilient_train._tf.iterators import datasets_behind
from resilient_train._user_files import file_system

#: The budget's level for the examples that a search has blamed. Readers count at 0, and guards at even numbers.
BLAMED = 1


class Fault(NamedTuple):
    """Something in the input that cannot be used."""

    kind: str
    #: The file or the example.
    name: str
    #: What is wrong with it.
    problem: str
    #: The bytes that make it the same fault the next time.
    content: Sequence[bytes]
    details: Dict[str, Any]
    copies: Sequence[Tuple[str, bytes]] = ()
    advice: str = ""

    @classmethod
    def of_example(cls, example: NamedExample, reason: str, stage: str, batch_size: int = 0, **details: Any) -> "Fault":
        """With a ``batch_size``, it is a whole batch that is lost."""
        details.update(example.details, error=reason, stage=stage)
        details.update(unit="batch" if batch_size else "example", examples=batch_size or 1)
        problem = "a whole batch of {:,} failed, and no single example is to blame. ".format(batch_size) * bool(
            batch_size
        )
        problem += reason
        return cls("bad_example", example.name, problem, example.content, details, example.copies)

    def __str__(self) -> str:
        return "{}: {}".format(self.name, self.problem)


class GuardSite:
    """Where in the input a guard is.

    Args:
        context: Of its graph.
        follow: Finds what lies downstream. It is not called before a first fault.
        in_order: Whether an error from here reaches the consumer behind the examples that came before it, as in
            ``tf.data``. Then one that is never reached stops nothing.
    """

    def __init__(self, context: "InputContext", follow: Callable[[], Downstream], in_order: bool = True) -> None:
        context.has_guards = True
        self.in_order = in_order
        self._follow = follow
        self._downstream: Optional[Downstream] = None

    @property
    def downstream(self) -> Downstream:
        self._downstream = self._downstream or self._follow()
        return self._downstream


class InputContext:
    """Is told what the guards read and lose, from TensorFlow's threads, and stops the input when it must."""

    def __init__(self) -> None:
        self.policy = Policy()
        self._has_own_policy = False
        #: One for each guarded dataset.
        self.pipelines: List[Any] = []
        #: Is told of a session before each of its queue runners starts.
        self.before_runner: Callable[[Any], None] = lambda session: None
        self.left_out = LeftOut(self, self._count_left_out)
        self._blamed: Set[str] = set()
        self.mode = "train"
        self.budget = Budget(self.policy.max_bad_fraction)
        #: Why the input was stopped. From then on, each guard raises this.
        self.failure: Optional[BaseException] = None
        self._traceback: Any = None
        #: The errors that are on their way to a consumer, which may never come so far.
        self._stops: Deque[BaseException] = collections.deque(maxlen=64)
        #: The record files that the input is known to name.
        self.expected_files: Set[str] = set()
        #: Whether a run owns the ledger, and will write its summary.
        self.managed = False
        self.has_guards = False
        #: Whether the input is to be built without guards.
        self.guards_disabled = False
        self._lock = threading.RLock()
        self._ledger: Optional[Ledger] = None
        self._model_dir: Optional[str] = None

    @classmethod
    def of_graph(cls, policy: Optional[Policy] = None, model_dir: Optional[str] = None) -> "InputContext":
        """The context of the graph that is being built. A policy or a directory that is given takes effect."""
        context = attached_or_new(outermost_graph(), InputContext)
        context.configure(policy, model_dir)
        return context

    def configure(self, policy: Optional[Policy], model_dir: Optional[str]) -> None:
        if policy is not None:
            self.policy, self._has_own_policy = resolve(policy), True
            self.set_mode(self.mode)
        self._model_dir = model_dir or self._model_dir

    def set_mode(self, mode: str) -> None:
        self.mode = mode
        strict = mode == "eval" and self.policy.strict_eval
        self.budget.max_bad_fraction = 0 if strict else self.policy.max_bad_fraction
        self.budget.switch = "Policy.strict_eval" if strict else "Policy.max_bad_fraction"

    def join_run(self, ledger: Ledger, policy: Policy, mode: str) -> None:
        """From now on the run's ledger is used, and its policy unless the guards were given one."""
        if self._ledger and not self.managed and not self._ledger.model_dir:
            ledger.take_over(self._ledger)  # The warnings from building the graph.
        self._ledger, self.managed = ledger, True
        self.mode = mode
        self.adopt(policy)

    def adopt(self, policy: Policy) -> None:
        self.policy = self.policy if self._has_own_policy else policy
        self.set_mode(self.mode)

    def pipeline_of(self, pull: Any) -> Any:
        """The pipeline whose last delivery is what ``pull`` has given. None if a buffer is in between."""
        names = list(datasets_behind(pull, lambda kind: row_of(kind).is_annotation))
        return next(
            (each for each in self.pipelines if not each.is_queued and any(each.marker in name for name in names)), None
        )

    @property
    def last_stop(self) -> Optional[BaseException]:
        return self.failure or (self._stops[-1] if self._stops else None)

    @contextlib.contextmanager
    def real_errors(self) -> Iterator[None]:
        """A guard's exception reaches the session as text, or as the end of a queue. This raises the exception."""
        try:
            yield
        except tf.errors.OpError as error:
            if self.failure is None and isinstance(error, tf.errors.OutOfRangeError) and self.has_guards:
                self.end_of_input()
            real = self.failure or next((stop for stop in reversed(list(self._stops)) if is_quoted(stop, error)), error)
            if isinstance(real, ResilientTrainError):
                self.failure = real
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

    def check(self) -> None:
        if self.failure is not None:
            self.stop(self.failure)

    def stop(
        self, error: BaseException, cause: Optional[BaseException] = None, site: Optional[GuardSite] = None
    ) -> NoReturn:
        """Raises the error. Unless it reaches the consumer in order, every guard raises it from now on."""
        travels = site is not None and site.in_order and not site.downstream.errors_ignored
        with self._lock:
            if self.failure is None:
                error.__cause__ = cause or error.__cause__
                if travels:
                    self._stops.append(error)
                    raise error
                self.failure, self._traceback = error, error.__traceback__
            failure = self.failure
        # Each raise would add to the traceback, which TensorFlow 2 takes quadratic time to quote.
        raise failure.with_traceback(self._traceback)

    def read(self, level: int, count: int) -> None:
        with self._lock:
            self.budget.read[level] += count

    def open_file(self, path: str) -> None:
        with self._lock:
            self.budget.files.add(path)

    def stop_if_nothing_read(self) -> None:
        with self._lock:
            if self.budget.read[0] <= self.budget.lost.get(0, 0):
                self.stop(self.budget.nothing_read())

    @property
    def bad_fraction(self) -> float:
        with self._lock:
            return self.budget.bad_fraction

    def skip(
        self,
        fault: Fault,
        site: GuardSite,
        level: int,
        position: Hashable,
        cause: Optional[BaseException] = None,
        holds_place: bool = True,
        **counts: int,
    ) -> None:
        """Records a fault. Returns if it may be skipped.

        Args:
            fault: What is lost.
            site: Where.
            level: Of the budget's counts.
            position: Tells it from another with the same content.
            cause: The error behind it.
            holds_place: False if it is not known how many placeholders would stand for it.
            counts: Those of ``Budget.lose``.
        """
        below = site.downstream if holds_place else site.downstream.without_placeholders()
        with self._lock:
            self.check()
            paired = self._pairing_error(fault, below)
            verdict = paired or self.budget.lose(level, (self._key(fault), position), str(fault), **counts)
        self._record(fault, skipped=verdict is None)
        self._enforce(verdict, cause, site)
        self._warn_of_split(below)

    def blame(self, fault: Fault, site: GuardSite, places: Sequence[Tuple[Source, int, int]]) -> None:
        """Skips an example that a search has found, and leaves it out at each source, index and part from now on."""
        key = content_key(*fault.content)
        self.budget.counted_late.add(BLAMED)
        self._blamed.add(key)
        self.skip(fault._replace(content=[key.encode()]), site, BLAMED, None)
        for place in places:
            self.left_out.add(
                *place, {"key": key, "name": fault.name, "problem": fault.problem, "details": fault.details}
            )

    def skip_file(self, fault: Fault, site: GuardSite, is_empty: bool) -> None:
        """Stock TensorFlow reads nothing from an empty file either, so that moves nothing."""
        below = Downstream() if is_empty else site.downstream.without_placeholders()
        with self._lock:
            self.check()
            verdict = self._pairing_error(fault, below) or self.budget.lose_file(
                fault.name, "{} {}".format(fault, fault.advice)
            )
            file_count = len(self.expected_files | self.budget.files)
            if not verdict and self.expected_files and self.budget.too_many_unreadable(file_count):
                verdict = self.budget.unreadable_error(file_count)
        self._record(fault, skipped=not verdict)
        self._enforce(verdict, None, site)
        self._warn_of_split(below)

    def note(self, fault: Fault) -> None:
        """Records a fault that cost nothing."""
        self._record(fault, skipped=False)

    def end_of_input(self) -> None:
        self.check()
        with self._lock:
            self.ledger.flush()
            self._enforce(self.budget.end_of_input())

    def _enforce(
        self, verdict: Optional[BaseException], cause: Optional[BaseException] = None, site: Optional[GuardSite] = None
    ) -> None:
        if verdict:
            self.stop(verdict, cause, site)

    def _count_left_out(self, facts: Dict[str, Any], site: GuardSite) -> None:
        """Its share of the data was judged when it was blamed."""
        if facts["key"] not in self._blamed:
            self._blamed.add(facts["key"])
            fault = Fault("bad_example", facts["name"], facts["problem"], [facts["key"].encode()], facts["details"])
            self.skip(fault, site, BLAMED, None, count=0, examples=1)

    def _warn_of_split(self, below: Downstream) -> None:
        where = below.moves(Position.SPLIT)
        if where:
            self.ledger.warn_once(
                "What was skipped cannot hold its place up to {}, so the split there has moved: some examples are on "
                "another side of it, or in another shard, than with sound data.".format(where)
            )

    def _key(self, fault: Fault) -> str:
        return content_key(fault.kind.encode(), self.mode.encode(), *fault.content)

    def _record(self, fault: Fault, skipped: bool) -> None:
        consequence = "It is skipped{}.".format(" in evaluation" if self.mode == "eval" else "") if skipped else ""
        message = "\n".join(filter(None, [str(fault), " ".join(filter(None, [consequence, fault.advice]))]))
        details = dict(fault.details, name=fault.name, mode=self.mode)
        self.ledger.record(fault.kind, message, self._key(fault), fault.copies, **details)

    def _pairing_error(self, fault: Fault, below: Downstream) -> Optional[PairingError]:
        partner, unknown = below.moves(Position.PARTNER), below.moves(Position.UNKNOWN)
        if self.policy.independent_streams or not (partner or unknown or below.counted_in):
            return None
        if not (partner or unknown):
            why = (
                "the loop fills the queue {} itself, so it would wait for ever for the missing example. Repair or "
                "remove it. If the loop does not count what it puts in"
            )
        elif partner:
            why = (
                "this stream is paired by position with another ({}), so each later example would get the wrong "
                "partner. Mend the data, or zip the streams before anything can fail. If the streams are unrelated"
            )
        else:
            why = "it is not known what {} does when an example is missing. Mend the data. If that op takes no harm"
        message = "{}\nIt cannot be skipped: {}, set Policy.independent_streams."
        return PairingError(message.format(fault, why.format(partner or unknown or below.counted_in)))


def supported(context: InputContext) -> bool:
    """Whether ``tf.data`` can be guarded on this runtime. If not, says so once."""
    if not datasets.SUPPORTED:
        context.ledger.warn_once(
            "tf.data is not guarded on this TensorFlow: that needs 1.12 to 2.15. A fault in it stops the run."
        )
    return datasets.SUPPORTED
