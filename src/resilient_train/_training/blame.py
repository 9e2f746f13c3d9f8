"""Finds the example that has made a step fail, and has it left out."""

from typing import Any, Dict, List, NamedTuple, Optional, Sequence

from resilient_train._checkpoints.weights import is_finite
from resilient_train._errors import DataError
from resilient_train._input.bisection import culprits
from resilient_train._input.context import Fault, InputContext
from resilient_train._input.naming import identify
from resilient_train._input.pipeline import Delivery, delivery_at
from resilient_train._text import describe_error, printable
from resilient_train._tf import graphs, queues, tf
from resilient_train._tf.effects import written_by
from resilient_train._tf.iterators import initializers_of
from resilient_train._tf.probes import Column, LastDelivery, Probe

#: A lone example is compared with this many of those that come after it, of which most have to pass.
_CONTROLS = 5


class SessionSpent(Exception):
    """The session has been used for a search, or has met a bad example. A new one takes its place at once."""


class Batch(NamedTuple):
    tags: Any
    columns: List[Column]


class Blame:
    """For one input of one step.

    Args:
        pull: The op that takes the step's batch from a guarded pipeline.
        delivery: What is known of that.
        fetches: Those of the step.
    """

    def __init__(self, pull: Any, delivery: Delivery, fetches: Sequence[Any]) -> None:
        self._pull, self._pipeline, self._names = pull, delivery.pipeline, delivery.feature_names
        self._delivery = LastDelivery(pull, delivery.stage, delivery.device)
        self._probe = Probe(pull, fetches)
        #: Whether a search has changed its session.
        self.has_changed_session = False

    @classmethod
    def of_step(cls, context: InputContext, graph: Any, fetches: Any) -> List["Blame"]:
        flat = graphs.flat_fetches(fetches)
        step = graphs.ops_before(graphs.ops_of(graph, flat), graphs.is_pull)
        if not any(map(written_by, step)):
            return []  # It predicts: its caller would lose one output, and get the earlier ones twice.
        pulls = [op for op in step if graphs.is_pull(op)]
        deliveries = [delivery_at(context, pull) for pull in pulls]
        stages = [delivery and delivery.stage for delivery in deliveries]
        return [
            cls(pull, delivery, flat)
            for pull, delivery, stage in zip(pulls, deliveries, stages)
            if delivery and stage and stages.count(stage) == 1 and not graphs.in_control_flow(pull)
        ]

    def last_batch(self, session: Any) -> Optional[Batch]:
        found = self._delivery.read(session)
        return found and Batch(*found)

    def search(self, session: Any, batch: Batch, others: Dict[Any, Any], by_numbers: bool, step: Optional[int]) -> bool:
        """Whether it has found an example.

        ``others`` feeds the step's other inputs. With ``by_numbers``, a loss or a gradient has to be finite.
        """
        form, usual = self._pipeline.form, self._pipeline.largest_batch
        is_batched = bool(form and form.is_batched)
        count = len(batch.tags) if is_batched else 1
        self.has_changed_session |= self._probe.changes_state or self._pipeline.is_queued

        def problem_with(rows: Sequence[int]) -> str:
            feeds = dict(others)
            for column in batch.columns:
                feeds.update(zip(column.tensors, column.rows(rows, count) if is_batched else column.values))
            return self._problem(session, feeds, by_numbers)

        if not problem_with(range(count)):
            return False
        if count < usual and not problem_with([place % count for place in range(usual)]):
            self._say(
                "The step fails on a short last batch of {}, and passes when that is filled up to {}. Its examples are "
                "sound. Batch with drop_remainder=True, or let the model take batches of any size.".format(count, usual)
            )
            return False
        if count > 1 and form and not form.is_aligned:
            self._say("No example can be blamed: a function of the input takes whole batches, and may move their rows.")
            return False
        if count > 1:
            guilty = culprits(count, lambda rows: bool(problem_with(rows)))
        else:
            guilty = [0] if self._others_pass(session, others, by_numbers) and problem_with([0]) else []
        for row in guilty:
            parts = [column.rows([row], count) if is_batched else column.values for column in batch.columns]
            self._leave_out(batch.tags[row] if is_batched else batch.tags, parts, problem_with([row] * count), step)
        return bool(guilty)

    def _problem(self, session: Any, feeds: Dict[Any, Any], by_numbers: bool) -> str:
        """Empty if the step passes."""
        try:
            numbers = self._probe.run(session, feeds, by_numbers)
        except (tf.errors.InvalidArgumentError, ValueError) as error:
            return describe_error(error, 600)
        return "" if all(map(is_finite, numbers)) else "it makes the loss or a gradient NaN or infinite."

    def _others_pass(self, session: Any, others: Dict[Any, Any], by_numbers: bool) -> bool:
        self.has_changed_session = True
        passed: List[bool] = []
        if not (self._pipeline.has_begun or self._pipeline.is_queued):
            session.run(initializers_of(self._pull))
        try:
            while len(passed) < _CONTROLS:
                passed.append(not self._problem(session, others, by_numbers))
        except tf.errors.OutOfRangeError:
            passed += [True] * (self._pipeline.deliveries > len(passed) + 1)  # Those before it have passed.
        return 2 * sum(passed) > len(passed)

    def _leave_out(self, tags: Any, parts: Sequence[Sequence[Any]], problem: str, step: Optional[int]) -> None:
        pipeline = self._pipeline
        details: Dict[str, Any] = {}
        names = [name for name, values in zip(self._names, parts) if not all(map(is_finite, values))]
        if names:
            details["feature"] = printable(names[0] or "0")
            problem = "its feature {} holds NaN or infinity, and {}".format(details["feature"], problem)
        element = [value for values in parts for value in values]
        example = identify(
            pipeline.origins(pipeline.form, tags), element, "an example of step {:,}".format((step or 0) + 1)
        )
        fault = Fault.of_example(example, problem, "model", **details)
        if not pipeline.leave_out(pipeline.form, tags, fault):
            why = pipeline.obstacle or "it has no identity"
            raise DataError(
                "{}\nIt cannot be left out, since {}. Mend it, or reject it with validate=.".format(fault, why)
            )

    def _say(self, message: str) -> None:
        self._pipeline.context.ledger.warn_once(message)


class Blamer:
    """Decides when to search. An error is looked into at once, and a NaN when the weights have been restored."""

    def __init__(self, context: InputContext) -> None:
        self._context = context
        self._inputs: Optional[List[Blame]] = None
        #: The last batch of each input, and the one before it. They are kept only after a NaN that nothing explains.
        self._recent: List[List[Optional[Batch]]] = []
        self._is_watching = self._is_due = self._has_started_runners = False

    def after_error(self, session: Any, fetches: Any, step: Optional[int]) -> bool:
        self._recent = [self._last_batches(session, fetches)]
        found = self._search(session, False, step)
        self.has_changed_session()  # It ends either way.
        return found

    def after_non_finite(self, session: Any, fetches: Any) -> None:
        self._recent = [self._last_batches(session, fetches), *self._recent[:1]]
        self._is_due = True

    def after_step(self, session: Any, fetches: Any) -> bool:
        """Whether the step's batch holds a number that is not finite, so that the weights are worth a look."""
        if not self._is_watching:
            return False
        self._recent = [self._last_batches(session, fetches)]
        columns = [column for batch in self._recent[0] if batch for column in batch.columns]
        return not all(is_finite(value) for column in columns for value in column.values)

    def after_restore(self, session: Any, step: Optional[int]) -> bool:
        """Whether an example is to blame for the rollback. A bad gradient shows only in the next step's loss."""
        is_due, self._is_due = self._is_due, False
        found = False
        if is_due and any(map(any, self._recent)):
            with queues.runners_at_work(session) as have_started:  # The step may take from any queue.
                found = self._search(session, True, step)
            self._has_started_runners = have_started
        self._is_watching |= is_due and not found
        return found

    def watch(self) -> None:
        """For weights that were found spoilt long after their step."""
        self._is_watching = True

    def has_changed_session(self) -> bool:
        """True once for each search that has."""
        changed = [each for each in self._inputs or () if each.has_changed_session]
        for each in changed:
            each.has_changed_session = False
        has_started, self._has_started_runners = self._has_started_runners, False
        return has_started or bool(changed)

    def _last_batches(self, session: Any, fetches: Any) -> List[Optional[Batch]]:
        if self._inputs is None:
            self._inputs = Blame.of_step(self._context, session.graph, fetches)
        try:
            return [each.last_batch(session) for each in self._inputs]
        except tf.errors.OpError:
            return []

    def _search(self, session: Any, by_numbers: bool, step: Optional[int]) -> bool:
        recent, self._recent = self._recent, []
        try:
            return any(
                batch and blame.search(session, batch, _feeds(batches, batch), by_numbers, step)
                for batches in recent
                for blame, batch in zip(self._inputs or (), batches)
            )
        except tf.errors.OpError:  # Not the kind of failure that an example causes.
            return False


def _feeds(batches: Sequence[Optional[Batch]], without: Batch) -> Dict[Any, Any]:
    columns = [column for batch in batches if batch and batch is not without for column in batch.columns]
    return {tensor: value for column in columns for tensor, value in zip(column.tensors, column.values)}
