"""The state that the guards of one graph share: its policy, its budget and its ledger."""

import contextlib
import itertools
import threading
from typing import Any, Dict, Hashable, Iterator, NamedTuple, NoReturn, Optional, Sequence, Set, Tuple

from resilient_train._errors import PairingError
from resilient_train._input import pairing
from resilient_train._input.fast_forward import FastForward
from resilient_train._ledger import Ledger, content_key
from resilient_train._ledger.budget import Budget
from resilient_train._policy import Policy, resolve
from resilient_train._retry import Retrier
from resilient_train._tf import datasets, tf
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.core import outermost_graph
from resilient_train._user_files import file_system

_places = itertools.count()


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

    def __str__(self) -> str:
        return "{}: {}".format(self.name, self.problem)


class GuardSite:
    """Where in the graph a guard is."""

    def __init__(self, context: "InputContext", op: Any = None) -> None:
        """``op`` is the place in a finished graph. Otherwise ``mark`` is, or an op with ``marker`` in its name."""
        context.has_guards = True
        self._graph = outermost_graph() if op is None else op.graph
        self._op_name = "" if op is None else op.name
        self._name = "place{}".format(next(_places))
        self._downstream: Optional[pairing.Downstream] = None

    @property
    def marker(self) -> str:
        return pairing.marker(self._name)

    def mark(self) -> Any:
        return tf.constant(0, name=self.marker)

    @property
    def downstream(self) -> pairing.Downstream:
        if self._downstream is None:
            self._downstream = pairing.follow(self._graph, self._name, self._op_name)
        return self._downstream


class InputContext:
    """Is told what the guards read and lose, from TensorFlow's threads, and stops the input when it must."""

    def __init__(self) -> None:
        self.policy = Policy()
        self._has_own_policy = False
        self.fast_forward = FastForward()
        self.mode = "train"
        self.budget = Budget(self.policy.max_bad_fraction)
        #: Why the input was stopped. From then on, each guard raises this.
        self.failure: Optional[BaseException] = None
        self._traceback: Any = None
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

    @property
    def records_read(self) -> int:
        return self.budget.read.get(0, 0) - self.fast_forward.dropped

    def start_fast_forward(self, records: int, secs: float) -> bool:
        """Has the reader drop records, if that can neither lose one for good nor change a pairing."""
        return self.fast_forward.start(records, secs)

    @contextlib.contextmanager
    def real_errors(self) -> Iterator[None]:
        """A guard's exception reaches the session as text, or as the end of a queue. This raises the exception."""
        try:
            yield
        except tf.errors.OpError as error:
            if self.failure is None and isinstance(error, tf.errors.OutOfRangeError) and self.has_guards:
                self.end_of_input()
            if self.failure is not None and self.failure is not error:
                raise self.failure from self.failure.__cause__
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

    def stop(self, error: BaseException, cause: Optional[BaseException] = None) -> NoReturn:
        with self._lock:
            if self.failure is None:
                error.__cause__ = cause or error.__cause__
                self.failure, self._traceback = error, error.__traceback__
            failure = self.failure
        # Each raise would add to the traceback, which TensorFlow 2 takes quadratic time to quote.
        raise failure.with_traceback(self._traceback)

    def read(self, level: int, count: int) -> None:
        self.check()
        with self._lock:
            self.budget.read[level] += count
            self._enforce(self.budget.verdict() if self.budget.distinct or self.budget.unreadable_files else None)

    def open_file(self, path: str) -> None:
        with self._lock:
            self.budget.files.add(path)

    def count_unread(self, count: int) -> None:
        """Counts records that are lost to damage as read, with no verdict before they are counted as lost."""
        with self._lock:
            self.budget.read[0] += count

    def stop_if_nothing_read(self) -> None:
        with self._lock:
            if self.budget.read[0] <= self.budget.lost[0]:
                self.stop(self.budget.nothing_read())

    @property
    def bad_fraction(self) -> float:
        with self._lock:
            return self.budget.bad_fraction

    def skip(
        self,
        fault: Fault,
        place: GuardSite,
        level: int,
        position: Hashable,
        cause: Optional[BaseException] = None,
        same_every_time: bool = True,
        **counts: int,
    ) -> None:
        """Records a fault. Returns if it may be skipped. ``counts`` are those of ``Budget.lose``."""
        with self._lock:
            self.check()
            paired = self._pairing_error(fault, place, same_every_time)
            verdict = paired or self.budget.lose(level, (self._key(fault), position), str(fault), **counts)
        self._record(fault, skipped=verdict is None)
        self._enforce(verdict, cause)

    def skip_file(self, fault: Fault, place: Optional[GuardSite]) -> None:
        with self._lock:
            self.check()
            verdict = (place and self._pairing_error(fault, place, True)) or self.budget.lose_file(
                fault.name, "{} {}".format(fault, fault.advice)
            )
            file_count = len(self.expected_files | self.budget.files)
            if not verdict and self.expected_files and self.budget.too_many_unreadable(file_count):
                verdict = self.budget.unreadable_error(file_count)
        self._record(fault, skipped=not verdict)
        self._enforce(verdict)

    def note(self, fault: Fault) -> None:
        """Records a fault that cost nothing."""
        self._record(fault, skipped=False)

    def end_of_input(self) -> None:
        self.check()
        with self._lock:
            self.ledger.flush()
            self._enforce(self.budget.end_of_input())

    def _enforce(self, verdict: Optional[BaseException], cause: Optional[BaseException] = None) -> None:
        if verdict:
            self.stop(verdict, cause)

    def _key(self, fault: Fault) -> str:
        return content_key(fault.kind.encode(), self.mode.encode(), *fault.content)

    def _record(self, fault: Fault, skipped: bool) -> None:
        consequence = "It is skipped{}.".format(" in evaluation" if self.mode == "eval" else "") if skipped else ""
        message = "\n".join(filter(None, [str(fault), " ".join(filter(None, [consequence, fault.advice]))]))
        details = dict(fault.details, name=fault.name, mode=self.mode)
        self.ledger.record(fault.kind, message, self._key(fault), fault.copies, **details)

    def _pairing_error(self, fault: Fault, place: GuardSite, same_every_time: bool) -> Optional[PairingError]:
        if self.policy.independent_streams:
            return None
        meets = place.downstream.meets or (
            "Dataset.zip" if place.downstream.meets_itself and not same_every_time else ""
        )
        if not meets:
            return None
        return PairingError(
            "{}\nIt cannot be skipped: this stream is paired by position with another ({}), so each later example "
            "would get the wrong partner. Mend the data, or zip the streams before anything can fail. If the streams "
            "are unrelated, set Policy.independent_streams.".format(fault, meets)
        )


def supported(context: InputContext) -> bool:
    """Whether ``tf.data`` can be guarded on this runtime. If not, says so once."""
    if not datasets.SUPPORTED:
        context.ledger.warn_once(
            "tf.data is not guarded on this TensorFlow: that needs 1.12, or 1.15 to 2.15. A fault in it stops the run."
        )
    return datasets.SUPPORTED
