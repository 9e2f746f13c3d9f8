"""Finds the examples that have made a step fail, leaves them out, and runs the step again in the same session."""

import functools
import re
from typing import Any, Dict, List, NoReturn, Optional, Sequence

import numpy as np

from resilient_train._checkpoints.weights import is_finite
from resilient_train._errors import DataError, NonFiniteError, instead_of
from resilient_train._input.batch_axis import is_one_example, is_sequence
from resilient_train._input.bisection import bad_rows
from resilient_train._input.faults import Fault
from resilient_train._input.suspects import Suspects
from resilient_train._rules import Purpose, RedoFacts, may_redo
from resilient_train._text import describe_error, listed, printable
from resilient_train._tf import tf
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.run_calls import leaves
from resilient_train._training.attempt import Attempt
from resilient_train._training.batches import Batch, Row, Waiting
from resilient_train._training.python_sources import PythonSources

#: So many single examples in a row may fail. With more, the fault is the model's.
_MAX_LONE_IN_A_ROW = 4
_MAX_TRIES = 20
_NODES = re.compile(r"\[\[(?:\{\{node |node |Node: )([^\s}\]]+)")
_NOT_FINITE = "it makes the loss or a gradient NaN or infinite."

Group = List[Batch]


class Search:
    """For one step that has failed. A group is some inputs whose rows go together."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._context, self._plan = attempt, attempt.context, attempt.plan
        self._transaction = attempt.transaction
        graph, context = attempt.call.session.graph, attempt.context
        self._suspects = attached_or_new(graph, Suspects, lambda: Suspects(context.model_dir, context.mode))
        #: An op that fails as the step has, and the feeds that take the loss's scale out of it.
        self._goal: Any = None
        self._unscaled: Dict[Any, Any] = {}

    def redo(self, error: Any) -> Any:
        """Returns the step's results. An error in which no example is at fault comes through as it is."""
        for tries in range(_MAX_TRIES):
            self._error = error
            self._goal = self._transaction.first_to_need(_NODES.findall(error.message))
            batches = self._attempt.failed_batches() if self._goal is not None else None
            if batches is None or (self._goal is self._transaction.computed and not self._problem({})):
                self._give_up([], [])
            is_overflow = self._is_check and self._transaction.holding.applies is not None
            self._unscaled = dict.fromkeys(self._transaction.scales(), 1.0) if is_overflow else {}
            is_explained = self._leave_out_bad_rows(batches, is_last_try=tries == _MAX_TRIES - 1)
            try:
                return self._attempt.commit(is_checked=is_explained and not is_overflow)
            except tf.errors.InvalidArgumentError as again:
                error = again
        raise error

    @property
    def _is_check(self) -> bool:
        return self._goal is self._transaction.barrier

    def _leave_out_bad_rows(self, batches: List[Batch], is_last_try: bool) -> bool:
        """False if the step is to be run as stock TensorFlow would."""
        groups = self._groups(batches)
        suspects = [self._suspects_in(group) for group in groups]
        if not (any(suspects) or is_last_try or self._problem({})):
            self._permit(None, "")
            self._note_rerun()
            return True
        for group, first in zip(groups, suspects):
            count = len(group[0].rows)
            rows = self._known_and_failing(group, first) or bad_rows(
                count, functools.partial(self._fails_with, group), first
            )
            if rows:
                self._leave_out(group, rows)
                return True
        if any(suspects) and not is_last_try and not self._problem({}):
            self._permit(None, "")
            return True
        if not is_last_try and self._call_again([each for each in batches if not self._has_examples(each)]):
            self._permit(None, "")
            self._note_rerun()
            return True
        for group in groups:
            self._explain_short_batch(group)
            all_hold_nan = self._is_check and all(group[0].not_finite_in(row) for row in group[0].rows)
            if (len(group[0].rows) == 1 or all_hold_nan) and self._replace_whole(group):
                return True
        if self._is_check and (self._transaction.holding.applies or self._plan.purpose is not Purpose.TRAINS):
            return False
        self._give_up(list(filter(self._has_examples, batches)), groups)

    def _has_examples(self, batch: Batch) -> bool:
        return self._plan.step.gives_examples(batch.origin)

    def _call_again(self, batches: List[Batch]) -> bool:
        """Whether the step passes after a second call of the Python functions that have shown no state."""
        sources = PythonSources.of(self._plan.step.graph)
        steady = [batch for batch in batches if batch.input and sources.is_steady(batch.origin.name)]
        for batch in steady:
            batch.rows = batch.take_next(self._attempt.call)
        return bool(steady) and not self._problem({})

    def _groups(self, batches: List[Batch]) -> List[Group]:
        groups: List[Group] = []
        for batch in filter(self._has_examples, batches):
            others = self._plan.partners.others[batch.origin] if len(batches) > 1 else set()
            is_apart = self._context.policy.independent_streams and batch.input is not None
            for group in groups:
                has_same_source = batch.input and any(each.pipeline is batch.pipeline and each.input for each in group)
                fits = len(group[0].rows) == len(batch.rows) and group[0].is_batched == batch.is_batched
                are_fed = not (batch.input or group[0].input)
                if (
                    fits
                    and not (has_same_source or is_apart)
                    and (are_fed or any(each.origin in others for each in group))
                ):
                    group.append(batch)
                    break
            else:
                groups.append([batch])
        return [group for group in groups if group[0].rows]

    def _suspects_in(self, group: Group) -> List[int]:
        def is_suspect(batch: Batch, row: Row) -> bool:
            return (bool(self._suspects) and batch.places(row) in self._suspects) or bool(
                self._is_check and batch.not_finite_in(row)
            )

        return [at for at in range(len(group[0].rows)) if any(is_suspect(each, each.rows[at]) for each in group)]

    def _known_and_failing(self, group: Group, suspects: List[int]) -> List[int]:
        """An earlier search has shown that their batch-mates pass. The step itself will show it for these."""
        count = len(group[0].rows)
        is_known = all(any(self._suspects.fault_at(each.places(each.rows[at])) for each in group) for at in suspects)
        has_mates = is_known and 2 * len(suspects) < count
        return [at for at in suspects if has_mates and self._fails_with(group, [at] * count)]

    def _fails_with(self, group: Group, rows: Sequence[int]) -> bool:
        return bool(self._problem_with(group, rows))

    def _problem_with(self, group: Group, rows: Sequence[int], goal: Any = None) -> str:
        return self._problem({key: value for batch in group for key, value in batch.feeds(rows).items()}, goal)

    def _problem(self, feeds: Dict[Any, Any], goal: Any = None) -> str:
        """Empty if the step passes, up to the op that has failed."""
        strict = {self._transaction.is_strict: True} if self._is_check else {}
        try:
            self._attempt.probe(self._goal if goal is None else goal, {**feeds, **self._unscaled, **strict})
        except (tf.errors.InvalidArgumentError, ValueError) as error:
            check = self._transaction.check
            is_check = check is not None and check.name in getattr(error, "message", "")
            return _NOT_FINITE if is_check else describe_error(error, 600)
        return ""

    def _leave_out(self, group: Group, rows: List[int]) -> None:
        count = len(group[0].rows)
        faults = [self._fault(group, at, is_alone=len(rows) == 1) for at in rows]
        self._permit(faults[0], self._why_no_examples(group))
        rest = [at for at in range(count) if at not in rows]
        is_filling = any(batch.origin in self._attempt.state.waiting for batch in group)
        why_not_short = "its batch has a fixed size" if is_filling else self._why_not_short(group, rest)
        can_fill = all(batch.input for batch in group)
        self._permit(faults[0], "" if can_fill else why_not_short)
        self._skip(group, faults, moves_others=bool(why_not_short))
        for batch in group:
            batch.rows = [batch.rows[at] for at in rest]
            if why_not_short:
                waiting = self._attempt.state.waiting.setdefault(batch.origin, Waiting(count))
                waiting.owed += len(rows)
        if why_not_short and not self._attempt.fill(group):
            self._permit(faults[0], "its batch has a fixed size, and the rows of the next have other shapes")

    def _why_no_examples(self, group: Group) -> str:
        """Empty if each row is one."""
        step = self._plan.step
        for batch in (each for each in group if not each.has_known_rows):
            dense = [(column.tensors[0], row) for column, row in zip(batch.columns, batch.rows[0].values) if row]
            if is_sequence(step, [tensor for tensor, _ in dense]):
                return "its row is a time step of all sequences of the batch"
            if batch.pipeline and batch.pipeline.info.is_transposed:
                return "the input has transposed the batch, so its row is a part of all examples"
            shapes = [(tensor, (len(batch.rows), *row[0].shape[1:])) for tensor, row in dense]
            if not batch.input and any(is_one_example(step, *each) for each in shapes):
                return "its row is only a part of the one example that is fed"
        return ""

    def _why_not_short(self, group: Group, rest: List[int]) -> str:
        if not all(batch.takes(len(rest)) for batch in group):
            return "the model takes only batches of {}".format(len(group[0].rows))
        feeds = {key: value for batch in group for key, value in batch.feeds(rest).items()}
        is_fed = not all(batch.input for batch in group)
        step, free = self._plan.step, self._transaction.holding.free
        outputs = [each for each in step.fetched if is_fed and each in step.of_batch and each.shape.ndims != 0]
        is_known = self._attempt.takes_short_batches
        if any(each.op not in free and each not in step.fed for each in outputs):
            return "the script fetches a result for each row"
        if outputs or not is_known:
            unchecked = {**feeds, self._transaction.is_off: True}
            try:
                results = self._attempt.probe([outputs, self._transaction.barrier], unchecked)[0]
            except (tf.errors.InvalidArgumentError, ValueError):
                is_size = not self._problem_with(
                    group, (rest * len(group[0].rows))[: len(group[0].rows)], self._transaction.barrier
                )
                return "the model takes only batches of {}".format(len(group[0].rows)) if is_size else ""
            if any(len(rest) in np.shape(result) for result in leaves(results)):
                return "the script fetches a result for each row that it feeds, and would get one too few"
            self._attempt.note_short_batch()
        return ""

    def _replace_whole(self, group: Group) -> bool:
        """Without batch-mates, the examples that follow show whether the model works."""
        failed: List[Fault] = []
        self._permit(None, "")
        for _ in range(_MAX_LONE_IN_A_ROW):
            failed += [self._fault(group, at, is_alone=not failed) for at in range(len(group[0].rows))]
            if not all(batch.input for batch in group):
                if self._is_check and any(batch.not_finite_in(batch.rows[0]) for batch in group):
                    self._permit(failed[0], "the batch has no other example")
                return False
            try:
                for batch in group:
                    batch.rows = batch.take_next(self._attempt.call)
            except tf.errors.OutOfRangeError:
                if not self._attempt.state.steps:
                    return False
                self._skip(group, failed, moves_others=True)
                raise
            if not self._problem({}):
                self._skip(group, failed, moves_others=True)
                return True
        return False

    def _skip(self, group: Group, faults: List[Fault], moves_others: bool) -> None:
        origins = [batch.origin for batch in group]
        size = len(group[0].rows) if group[0].is_batched else 1
        step = self._plan.step
        others = [] if moves_others else [*step.input_ops, *step.loaders, *step.fed]  # They keep their places.
        partners = self._plan.partners_of(origins, size, but=origins + others)
        skips = self._context.skips
        self._attempt.state.has_moved_rows |= moves_others
        skips.budget.delivered += 0 if any(batch.pipeline for batch in group) else self._attempt.uncounted(size)
        skips.skip_in_step(faults, self._plan.purpose, partners, self._error)
        skips.watch(self._plan.python, faults[0], self._error, size)

    def _fault(self, group: Group, at: int, is_alone: bool) -> Fault:
        """``is_alone`` says that the step's own error is this example's."""
        holders = [batch for batch in group if self._is_check and batch.not_finite_in(batch.rows[at])]
        batch = next((each for each in holders + group if each.places(each.rows[at])), (holders or group)[0])
        places = batch.places(batch.rows[at])
        known = self._suspects.fault_at(places)
        if known:
            return known
        problem = "" if is_alone or self._is_check else self._problem_with(group, [at] * len(batch.rows))
        problem, details = problem or (_NOT_FINITE if self._is_check else describe_error(self._error, 600)), {}
        if holders:
            details["feature"] = printable(holders[0].not_finite_in(holders[0].rows[at])[0])
            problem = "its feature {} holds NaN or infinity, and {}".format(details["feature"], problem)
        fault = Fault.of_example(
            batch.identify(batch.rows[at], self._attempt.state.step + 1), problem, "model", **details
        )
        return self._suspects.add(places, fault)

    def _permit(self, fault: Optional[Fault], why_no_rest: str) -> None:
        """Returns if the step may be run again."""
        holding = self._transaction.holding
        refusal = may_redo(RedoFacts(self._goal is not None, holding.other_writes, self._attempt.is_raced, why_no_rest))
        if refusal and fault is None:
            self._give_up([], [])
        if refusal and fault:
            self._context.skips.note(fault)
            self._raise(refusal.error("{}\nIt cannot be left out".format(fault)))

    def _note_rerun(self) -> None:
        if not self._unscaled:
            problem = "failed once, and passed when it was run again. " + describe_error(self._error, 600)
            name = "step {:,}".format(self._attempt.state.step + 1)
            fault = Fault("second_look", name, problem, [name.encode()], {})
            self._context.skips.note(fault)
            self._context.skips.watch(self._plan.python, fault, self._error)

    def _explain_short_batch(self, group: Group) -> None:
        count, usual = len(group[0].rows), group[0].pipeline.batches.largest if group[0].pipeline else 0
        if group[0].is_batched and count < usual and not self._problem_with(group, [at % count for at in range(usual)]):
            self._context.ledger.warn_once(
                "The step fails on a short batch of {}, and passes when that is filled up to {}. Its examples are "
                "valid. Batch with drop_remainder=True, or let the model take batches of any size.".format(count, usual)
            )
            self._give_up([], [])

    def _give_up(self, batches: List[Batch], groups: List[Group]) -> NoReturn:
        if not self._is_check:
            raise self._error
        fed = [
            key.name.partition(":")[0] for key, value in self._attempt.call.flat_feeds().items() if not is_finite(value)
        ]
        names = fed or sorted({name for batch in batches for row in batch.rows for name in batch.not_finite_in(row)})
        step = self._attempt.state.step + 1
        if names:
            message = "The input of step {:,} holds NaN or infinity in {}, and no single example can be left out. "
            self._raise(DataError(message.format(step, listed(names)) + "Correct the data, or how it is prepared."))
        message = "The loss or a gradient is NaN or infinite in step {:,}, and no example is at fault."
        self._raise(NonFiniteError(message.format(step)))

    def _raise(self, error: BaseException) -> NoReturn:
        """Stock TensorFlow raises nothing at a NaN."""
        self._attempt.has_refused_nan = self._is_check
        raise (error if self._is_check else instead_of(error, self._error)) from (
            None if self._is_check else self._error
        )
