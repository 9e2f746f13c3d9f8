"""One run of a step as a transaction, with all that is needed to run it again on other rows."""

from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from resilient_train._errors import DataError
from resilient_train._input.batch_axis import is_one_example
from resilient_train._input.context import GraphInputs
from resilient_train._input.pipeline import Pipeline
from resilient_train._rules import RedoFacts, may_redo
from resilient_train._tf import tf, undo
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.columns import SPARSE, Column
from resilient_train._tf.graphs import elements_of
from resilient_train._tf.iterators import ends_with_batch
from resilient_train._tf.run_calls import RunCall, with_leaves
from resilient_train._training.batches import Batch
from resilient_train._training.overflows import Overflows
from resilient_train._training.plans import StepInput, StepPlan
from resilient_train._training.session_state import SessionState

#: TensorFlow 2 raises the last for an error that quotes binary data.
INPUT_ERRORS = (tf.errors.InvalidArgumentError, tf.errors.DataLossError, tf.errors.NotFoundError, UnicodeDecodeError)
#: For an array that is fed: the pipeline that it was fetched from, and its tags.
FedBack = Callable[[Any], Tuple[Optional[Pipeline], Any]]


class _Learnt:
    """Of one plan."""

    takes_short_batches = False
    #: Its runs, and those of them whose rows the budget has counted.
    runs = counted = 0

    def __init__(self) -> None:
        #: For the goal of a run, the ops on the way to it that take a tensor of an input.
        self.first_uses: Dict[Any, List[Any]] = {}


class Attempt:
    """Args:
    call: As the script has made it.
    plan: Has a transaction.
    holders: What each input op takes from.
    is_alone: Whether no other process writes the variables.
    fed_back: See above.
    """

    def __init__(self, call: RunCall, plan: StepPlan, holders: List[Any], is_alone: bool, fed_back: FedBack) -> None:
        assert plan.transaction
        self.call, self.plan, self.transaction = call, plan, plan.transaction
        self.state, self.context = SessionState.of(call.session), attached_or_new(call.session.graph, GraphInputs)
        self.has_refused_nan = False
        self._holders, self._is_alone, self._fed_back = dict(zip(plan.step.input_ops, holders)), is_alone, fed_back
        #: None while the step takes its batches by itself.
        self._batches: Optional[List[Batch]] = None
        self._learnt = attached_or_new(plan, _Learnt)
        self._overlaps = self.state.lock.overlaps
        self._delivered = [pipeline.batches.count for pipeline in self.context.pipelines]

    @property
    def is_raced(self) -> bool:
        """A moving average may lose some updates of other workers, as it does anyway. A counter may not."""
        counts = any(not undo.dtype_of(each).is_floating for each in self.transaction.holding.undone)
        return self.state.lock.overlaps != self._overlaps or (counts and not self._is_alone)

    @property
    def is_undone_without_batch(self) -> bool:
        """Whether a failure of its input leaves the variables as they were."""
        holding = self.transaction.holding
        is_held_back = self._batches is None and holding.certain.issuperset(self.plan.step.input_ops)
        return not may_redo(RedoFacts(is_held_back, holding.other_writes, self.is_raced))

    @property
    def takes_short_batches(self) -> bool:
        return self._learnt.takes_short_batches

    def note_short_batch(self) -> None:
        self._learnt.takes_short_batches = True

    def uncounted(self, size: int) -> int:
        """The examples that have been fed since the last call."""
        runs, self._learnt.counted = self._learnt.runs - self._learnt.counted, self._learnt.runs
        return runs * size

    def run(self) -> Any:
        self._learnt.runs += 1
        undone = self.transaction.holding.undone
        if not self.state.copied.issuperset(undone):
            self.call.run(self.transaction.keep, {})
        if any(each.op in self.state.waiting for each in self.plan.inputs or ()):
            self._batches = [self._new_batch(each) for each in self.plan.inputs or ()]
            for batch in (each for each in self._batches if each.origin not in self.state.waiting):
                batch.rows = batch.take_next(self.call)
            if not self.fill([each for each in self._batches if each.origin in self.state.waiting]):
                raise tf.errors.InvalidArgumentError(None, None, "The rows of two batches have different shapes.")
            self._batches += self._fed_batches()
        return self.commit()

    def commit(self, is_checked: bool = True) -> Any:
        transaction, applies = self.transaction, self.transaction.holding.applies
        overflows = applies and attached_or_new(self.call.session, Overflows)
        switches = {} if is_checked else {transaction.is_off: True}
        switches.update({transaction.is_strict: True} if overflows and overflows.are_suspect else {})
        fetches = [*self.plan.held, transaction.commit, *(applies or ())[:1]]  # A session is slow to take nests apart.
        self.state.copied -= self.plan.written
        try:
            results = self._run(fetches, switches)
        except INPUT_ERRORS:
            self._undo()
            raise
        self.state.copied.update(transaction.holding.undone)
        if overflows and applies and bool(results[-1]) == applies[1]:
            overflows.note_update()
        elif overflows:
            overflows.note_overflow(self._examples(), self.state.step + 1)
        values = iter(results)
        return with_leaves(self.call.fetches, lambda _: next(values))

    def probe(self, goal: Any, feeds: Dict[Any, Any]) -> Any:
        """Runs a part of the step that comes before the barrier, and leaves no trace."""
        try:
            return self._run(goal, feeds)
        finally:
            self._undo()

    def fill(self, group: Sequence[Batch]) -> bool:
        try:
            filled = [batch.fill(self.call, self.state.waiting[batch.origin]) for batch in group]
            return all(filled)
        finally:
            for batch in group:
                waiting = self.state.waiting[batch.origin]
                if not (waiting.rows or waiting.owed % waiting.size):
                    del self.state.waiting[batch.origin]

    def failed_batches(self) -> Optional[List[Batch]]:
        """None if they are not known."""
        if self._batches is None and self.plan.inputs is not None and self.state.lock.overlaps == self._overlaps:
            batches = []
            for given, kept in zip(self.plan.inputs, self.transaction.kept):
                batch = self._new_batch(given)
                if self.call.run(kept.size, {}):
                    values = self.call.run(kept.values, {})
                    batch.rows = batch.split(values, values[-1] if given.queued else self._tags_of(batch))
                else:  # The failure has cancelled it.
                    batch.rows = batch.take_next(self.call)
                batches.append(batch)
            self._batches = batches + self._fed_batches()
        return self._batches

    def _run(self, fetches: Any, changed: Dict[Any, Any]) -> Any:
        """Grappler turns an op whose value is not used into a control edge, and one from a fed op has that run.

        It leaves alone the ops that are fetched. So those next to an input are.
        """
        if not any(batch.input for batch in self._batches or ()):
            return self.call.run(fetches, self._feeds(changed))
        pipelines = [
            batch.pipeline for batch in self._batches or () if batch.input and batch.pipeline and batch.is_direct
        ]

        def taken_unseen() -> int:
            return sum(each.batches.count for each in pipelines) - sum(self.context.skips.uses.taken.values())

        before, goal = taken_unseen(), fetches if isinstance(fetches, tf.Operation) else None
        results = self.call.run([fetches, self._first_uses(goal)], self._feeds(changed))[0]
        if taken_unseen() > before:
            raise DataError(
                "A step has failed on an example, and takes another batch each time that it is run again, so examples "
                "would be lost. Reject bad examples in the input, as guard_input_fn's validate= does."
            )
        return results

    def _first_uses(self, goal: Any) -> List[Any]:
        if goal not in self._learnt.first_uses:
            step, certain = self.plan.step, self.transaction.holding.certain
            needed = certain & step.before([goal]) if goal in step.needs else certain
            uses = {
                op
                for each in self.plan.inputs or ()
                for tensor in each.tensors
                for op in step.consumers.get(tensor, ())
            }
            self._learnt.first_uses[goal] = [
                op for op in step.ops if op in uses and op in needed and op.graph.is_fetchable(op)
            ]
        return self._learnt.first_uses[goal]

    def _feeds(self, changed: Dict[Any, Any]) -> Dict[Any, Any]:
        if self._batches is None and not changed:
            return self.call.feeds
        feeds = self.call.flat_feeds()
        for batch in self._batches or ():
            if batch.rows and batch.columns[0].tensors[0] not in changed:
                feeds.update(batch.feeds(range(len(batch.rows))))
        return {**feeds, **changed}

    def _undo(self) -> None:
        if self.transaction.holding.undone and not self.is_raced:
            self.call.run(self.transaction.undo, {})

    def _new_batch(self, given: StepInput) -> Batch:
        if not self.plan.step.gives_examples(given.op):
            return Batch.of_input(given, None)
        holder = self._holders.get(given.op, given.op)
        if holder is given.op:
            direct = pipeline = given.queued.pipeline if given.queued else None
            is_batched = False
        else:
            direct = self.context.pipeline_at(holder)
            pipeline = direct or self._pipeline_behind(holder)
            initializer = self.context.skips.uses.initializers.get(holder.name)
            is_batched = not pipeline and ends_with_batch(holder, initializer)
        batch = Batch.of_input(given, pipeline)
        batch.is_direct, batch.is_one_example = direct is not None, self._is_one_example
        if not batch.is_batched and (is_batched or given.op in self.state.waiting):
            batch.take_as_batch()
        return batch

    def _pipeline_behind(self, iterator: Any) -> Optional[Pipeline]:
        """Where a buffer lies between the two."""
        behind = [each for each in self.context.pipelines if iterator.name in each.beyond().consumers]
        return behind[0] if len(behind) == 1 else None

    def _is_one_example(self, tensor: Any, shape: Tuple[int, ...]) -> bool:
        return tensor in self.plan.step.consumers and is_one_example(self.plan.step, tensor, shape)

    def _tags_of(self, batch: Batch) -> Any:
        """None if another thread has taken a batch meanwhile, or if a buffer has left only a count to go by."""
        pipeline = batch.pipeline
        if pipeline is None or pipeline.info.is_queued:
            return None
        count, recent = pipeline.batches.count, pipeline.batches.recent
        if batch.is_direct:
            before = self._delivered[self.context.pipelines.index(pipeline)]
            return recent[-1] if count in (1, before + 1) else None
        ahead = count - self.context.skips.uses.taken[self._holders[batch.origin].name]
        return recent[-1 - ahead] if 0 <= ahead < len(recent) else None

    def _fed_batches(self) -> List[Batch]:
        """If some placeholders take batches of any size, the others hold no rows."""
        graph, feeds = self.call.session.graph, self.call.flat_feeds()
        sparse = [elements_of(graph, key) for key in self.call.feeds if isinstance(key, tf.SparseTensor)]
        parts = {tensor for tensors in sparse for tensor in tensors}
        dense = [key for key in feeds if key not in parts and np.ndim(feeds[key]) and key in self.plan.step.consumers]
        free = [key for key in dense if not key.shape[:1].is_fully_defined()]
        batches = []
        for column in [Column([key]) for key in free or dense] + [Column(tensors, SPARSE) for tensors in sparse]:
            first = column.tensors[0]
            pipeline, tags = self._fed_back(feeds[first])
            if not (pipeline and pipeline.info.form and pipeline.info.form.is_batched):
                pipeline = tags = None
            batches.append(Batch(first, [column], [first.name.partition(":")[0]], pipeline, is_batched=True))
            values = [np.asarray(feeds[each], each.dtype.as_numpy_dtype) for each in column.tensors]
            batches[-1].rows = batches[-1].split(values, tags)
        return batches

    def _examples(self) -> List[Any]:
        """Tells those of the last batch apart, in any epoch."""
        found: List[Any] = []
        for pipeline in (each for each in self.context.pipelines if each.info.form and each.batches.recent):
            form = pipeline.info.form
            found += [tuple(pipeline.table.places(form, row)) for row in form.table(pipeline.batches.recent[-1])]
        fed = [np.asarray(value) for value in self.call.flat_feeds().values() if np.ndim(value)]
        return found or [hash(row.tobytes()) for row in max(fed, key=np.size, default=np.zeros(0))]
