"""Each skip of a graph goes through here: it is asked for, charged to the budget and recorded."""

import collections
import re
import threading
from typing import Any, DefaultDict, Dict, Hashable, Iterable, List, NamedTuple, Optional, Set, Tuple

from resilient_train._errors import instead_of
from resilient_train._input.call_order import watched
from resilient_train._input.dataset_ops import Position
from resilient_train._input.downstream import Downstream, GuardSite
from resilient_train._input.faults import Fault
from resilient_train._input.uses import Use, Uses
from resilient_train._ledger import content_key
from resilient_train._ledger.budget import Budget
from resilient_train._rules import Purpose, Refusal, SkipFacts, may_skip
from resilient_train._tf import tf
from resilient_train._tf.functions import PyFunc, wrap_py_funcs

#: The budget's level for the examples that fail in the model. Readers count at 0, and guards at even numbers.
IN_MODEL = 1
#: How a loss and a lookup quote a value and its range.
_OUT_OF_RANGE = re.compile(
    r"(?:label value of|=) (\d{1,18}) (?:which is outside the valid range of|is not in) \[0, (\d+)\)"
)


class _Made(NamedTuple):
    """A skip that has moved the examples after it."""

    fault: Fault
    below: Downstream
    cause: Optional[BaseException]


def _data_loss(fault: Fault) -> Any:
    return tf.errors.DataLossError(None, None, "corrupted record in " + fault.name)


class SkipRecorder:
    """Is told what the guards of ``context`` read and lose, from TensorFlow's threads."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self.budget = Budget()
        #: The record files that the input is known to name.
        self.expected_files: Set[str] = set()
        self.uses = Uses()
        self._lock = threading.RLock()
        self._watched: Set[str] = set()
        self._made: Dict[Downstream, _Made] = {}
        #: What stock TensorFlow would have raised for the last skip.
        self._cause: Optional[BaseException] = None
        #: By the end of a range, the examples whose value is just past it.
        self._alike: DefaultDict[int, Set[str]] = collections.defaultdict(set)

    def read(self, level: int, count: int) -> None:
        with self._lock:
            self.budget.read[level] += count

    def open_file(self, path: str) -> None:
        with self._lock:
            self.budget.files.add(path)

    @property
    def bad_fraction(self) -> float:
        with self._lock:
            return self.budget.bad_fraction

    @property
    def _is_independent(self) -> bool:
        return self._context.policy.independent_streams and self._context.mode != "infer"

    def refusal_at(self, site: GuardSite) -> Optional[Refusal]:
        """What a bad example there would be answered with, as the graph is now."""
        below = site.follow()._replace(is_never_batched=False)
        facts = self._facts(below)._replace(is_independent=self._is_independent)
        return may_skip(facts)

    def before_run(self, use: Use) -> None:
        """A guard reads ahead of the run that shows what its input is for. So each new kind of run is asked about."""
        with self._lock:
            for made in list(self._made.values()) if self.uses.add(use) else ():
                self._enforce(self._refusal(made.fault, self._facts(made.below)), made.cause)
                self.watch(self.uses.python_of(made.below.consumers), made.fault, made.cause, made.below.batch_size)

    def watch(
        self, python: Iterable[PyFunc], fault: Fault, cause: Optional[BaseException], batch_size: int = 0
    ) -> None:
        """For functions that a fault has cost a call, or added one. If one goes by its calls, it stops the run."""

        def refuse(name: str) -> None:
            facts = SkipFacts(
                Purpose.TRAINS, ("what the Python function {} counts or takes from elsewhere".format(name),)
            )
            self._enforce(self._refusal(fault, facts), cause)

        with self._lock:
            for op in () if self._is_independent else python:
                if op.token not in self._watched:
                    self._watched.add(op.token)
                    wrap_py_funcs(self._context, [op], lambda function: watched(function, refuse, batch_size))

    def start_anew(self, iterator: str, initializer: Any) -> None:
        with self._lock:
            self.uses.start_anew(iterator, initializer)
            self._made = {below: made for below, made in self._made.items() if iterator not in below.consumers}

    def skip(
        self,
        fault: Fault,
        site: GuardSite,
        level: int,
        position: Hashable,
        cause: Optional[BaseException] = None,
        holds_place: bool = True,
        may_be_batch: bool = False,
        **counts: int,
    ) -> None:
        """Records a fault. Returns if it may be skipped.

        Args:
            fault: What is lost.
            site: Where.
            level: Of the budget's counts.
            position: Tells it from another with the same content.
            cause: The error behind it.
            holds_place: False if it is not known how many gaps would stand for it.
            may_be_batch: Whether it is neither one record nor one file, which are one example.
            counts: Those of ``Budget.lose``.
        """
        below = site.downstream if holds_place else site.downstream.without_gaps()
        below = below._replace(is_never_batched=below.is_never_batched and may_be_batch)
        with self._lock:
            self._context.errors.check()
            cause = self._cause = cause or (_data_loss(fault) if fault.kind == "damaged_range" else None)
            verdict = self._shifting(fault, below, cause)
            identity = (self._key(fault), position)
            verdict = verdict or self.budget.lose(level, identity, str(fault), not below.errors_ignored, **counts)
        self._record(fault, skipped=verdict is None)
        self._enforce(verdict, cause, site)

    def skip_file(self, fault: Fault, site: GuardSite, is_empty: bool, holds_data: bool) -> None:
        """Stock TensorFlow reads nothing from an empty file either, so that moves nothing."""
        below = site.downstream.without_gaps()._replace(is_never_batched=False)
        with self._lock:
            self._context.errors.check()
            cause = self._cause = None if is_empty else _data_loss(fault)
            verdict = None if is_empty else self._shifting(fault, below, cause)
            self.budget.expect_files(len(self.expected_files))
            is_lost = holds_data and not below.errors_ignored
            verdict = verdict or self.budget.lose_file(fault.name, "{} {}".format(fault, fault.advice), is_lost)
        self._record(fault, skipped=not verdict)
        self._enforce(verdict, cause, site)

    def skip_in_step(
        self, faults: List[Fault], purpose: Purpose, partners: Tuple[str, ...], cause: BaseException
    ) -> None:
        """For the examples of a batch that the model has rejected. A script may catch the refusal, and go on."""
        self.budget.counted_late.add(IN_MODEL)
        for fault in faults:
            with self._lock:
                facts = self._with_alike(fault, SkipFacts(purpose, partners))
                verdict = self._refusal(fault, facts) or self.budget.lose(
                    IN_MODEL, (self._key(fault), fault.name), str(fault)
                )
            self._record(fault, skipped=verdict is None)
            if verdict:
                raise instead_of(verdict, cause)

    def note(self, fault: Fault) -> None:
        """Records a fault that cost nothing, or that stops the run."""
        self._record(fault, skipped=False)

    def end_of_input(self) -> None:
        self._context.errors.check()
        with self._lock:
            self._context.ledger.flush()
            self._enforce(self.budget.end_of_input(), self._cause)

    def end_of_run(self) -> None:
        """The budget holds however short the run was."""
        with self._lock:
            verdict: Optional[BaseException] = self.budget.end_of_run()
            again = sum(each.progress.in_later_passes for each in self._context.pipelines)
            if self._context.mode == "eval" and 0 < again <= self.budget.distinct:
                for made in self._made.values():
                    verdict = verdict or self._refusal(made.fault, SkipFacts(counted_twice=again))
        if verdict:
            raise verdict

    def stop_if_nothing_read(self) -> None:
        with self._lock:
            if self.budget.read[0] <= self.budget.lost.get(0, 0):
                self._enforce(self.budget.nothing_read(), self._cause)

    def _shifting(self, fault: Fault, below: Downstream, cause: Optional[BaseException]) -> Optional[BaseException]:
        facts = self._facts(below)
        if below.errors_ignored:
            return self._refusal(fault, facts)
        facts = facts._replace(is_whole_batch=facts.is_whole_batch or fault.details.get("unit") == "batch")
        refusal = self._refusal(fault, self._with_alike(fault, facts))
        if not refusal:
            self._made.setdefault(below, _Made(fault, below, cause))
            self.watch(below.python + self.uses.python_of(below.consumers), fault, cause, below.batch_size)
        return refusal

    def _facts(self, below: Downstream) -> SkipFacts:
        purpose, partners = self.uses.of(below.consumers, below.batch_size)
        if not self._context.managed:  # No run is seen. The user has asked for these very guards.
            purpose, partners = Purpose.PREDICTS if self._context.mode == "infer" else Purpose.TRAINS, below.joined_with
        in_input = tuple(where for position, where in below.moved if position is Position.PARTNER)
        if below.errors_ignored:
            return SkipFacts(Purpose.READS, in_input, below.moves(Position.SPLIT))
        filled = min(below.queues & self.uses.filled_queues, default="")
        moves = below.moves(Position.SPLIT), below.moves(Position.UNKNOWN)
        is_whole_batch = below.is_never_batched and self.uses.take_rows(below.consumers)
        return SkipFacts(purpose, in_input + partners, *moves, filled, is_whole_batch=is_whole_batch)

    def _with_alike(self, fault: Fault, facts: SkipFacts) -> SkipFacts:
        found = _OUT_OF_RANGE.search(fault.problem)
        value, end = map(int, found.groups()) if found else (-1, 0)
        if not (found and end <= value <= 1.5 * end) or value == 255 != end:
            return facts
        self._alike[end].add(self._key(fault))
        return facts._replace(alike=len(self._alike[end]), out_of_range="{} is not in [0, {})".format(value, end))

    def _refusal(self, fault: Fault, facts: SkipFacts) -> Optional[BaseException]:
        refusal = may_skip(facts._replace(is_independent=self._is_independent))
        return refusal and refusal.error("{}\nIt cannot be skipped".format(fault))

    def _enforce(
        self, verdict: Optional[BaseException], cause: Optional[BaseException] = None, site: Optional[GuardSite] = None
    ) -> None:
        if verdict:
            self._context.errors.stop(verdict, cause, site)

    def _key(self, fault: Fault) -> str:
        return content_key(fault.kind.encode(), self._context.mode.encode(), *fault.content)

    def _record(self, fault: Fault, skipped: bool) -> None:
        mode = self._context.mode
        consequence = "It is skipped{}.".format(" in evaluation" if mode == "eval" else "") if skipped else ""
        message = "\n".join(filter(None, [str(fault), " ".join(filter(None, [consequence, fault.advice]))]))
        details = dict(fault.details, name=fault.name, mode=mode)
        self._context.ledger.record(fault.kind, message, self._key(fault), fault.copies, **details)
