"""Each run of a protected session comes through here, beneath all hooks and whoever wrote the loop."""

import contextlib
import threading
import time
from typing import TYPE_CHECKING, Any, List

from resilient_train._checkpoints.weights import is_finite
from resilient_train._diagnosis import Phase
from resilient_train._errors import ResilientTrainError
from resilient_train._input.context import GraphInputs
from resilient_train._input.queue_pipeline import tag_queues
from resilient_train._rules import Purpose
from resilient_train._tf import graphs, sessions, tf
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.run_calls import RunCall, leaves, with_leaves
from resilient_train._training.attempt import INPUT_ERRORS, Attempt
from resilient_train._training.briefing import brief
from resilient_train._training.fed_back import FedBack
from resilient_train._training.full_queues import warning_of_overflow
from resilient_train._training.plans import Plans, StepPlan
from resilient_train._training.saved_iterators import SavedIterators
from resilient_train._training.search import Search
from resilient_train._training.session_state import SessionState

if TYPE_CHECKING:
    from resilient_train._training.run import Run

#: After a number that was not finite beside weights that were, such numbers are passed over.
_STEPS_BETWEEN_LOOKS = 100


class StepRunner:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._beginning = threading.RLock()
        self._next_look, self._has_briefed = 0, False
        #: Of the last step.
        self.results: Any = None

    def run(self, call: RunCall) -> Any:
        run, graph = self._run, call.session.graph
        context, plans = attached_or_new(graph, GraphInputs), Plans.of(graph)
        with sessions.unobserved(), context.real_errors():
            tag_queues(context, graph)
            plan = plans.plan(call, run.loop.step_fetch, run.loop.losses, run.mode, run.ledger)
            graphs.note_run(graph)
            holders = plans.holders(plan, call)
            try:
                results = (self._step if plan.is_step else self._other)(call, plan, holders)
            except tf.errors.OpError as error:
                step = SessionState.of(call.session).step + 1 if plan.is_step else None
                run.observations.note_failure(error, graph, holders, step)
                if isinstance(error, tf.errors.OutOfRangeError):
                    run.on_end_of_input(call.session, plan, holders)
                raise
        run.link.ran()
        return results

    def _step(self, call: RunCall, plan: StepPlan, holders: List[Any]) -> Any:
        run, state = self._run, SessionState.of(call.session)
        run.recovery.phase = Phase.STEP
        run.preemption.answer(call.session)
        if state.pending_error:  # The script has had its turn to go back to a checkpoint by itself.
            raise run.stop_with(state.pending_error)
        with run.preemption.deferred(), run.link.activity(run.activity):
            with self._beginning:
                run.before_step(call, plan, state)
            with state.lock:
                read = self._before(call, plan, holders)
                if run.mode == "train" and not self._has_briefed:
                    self._has_briefed = True
                    brief(run, call.session, plan, holders + read)
                try:
                    run.link.may_end_hang(run.link.supervised and run.may_end_hang(call.session))
                    results = self.results = self._execute(call, plan, holders)
                finally:
                    run.link.may_end_hang(False)
                run.observations.note_step(call, results)
                state.count(plan.effects)
                run.after_step(call, plan, state)
            if run.mode == "train" and not (plan.transaction and plan.transaction.check is not None):
                self._look_at(results, call.session, state)
        return results

    def _other(self, call: RunCall, plan: StepPlan, holders: List[Any]) -> Any:
        run, state = self._run, SessionState.of(call.session)
        with run.outside_step(plan), state.lock if plan.transaction and plan.step.writes else contextlib.ExitStack():
            self._before(call, plan, holders)
            with warning_of_overflow(call, plan, run.ledger):
                results = self._execute(call, plan, holders)
        state.note(plan.effects, call.feeds)
        if plan.ops_by_type:
            SavedIterators.of(run, call.session).after_run(call, plan)
        run.after_other_run(call, plan, state)
        self._note_results(call, plan, holders, results)
        return results

    def _before(self, call: RunCall, plan: StepPlan, holders: List[Any]) -> List[Any]:
        """Returns the inputs whose batches the run is fed."""
        context, state = attached_or_new(call.session.graph, GraphInputs), SessionState.of(call.session)
        skips, fed_back = context.skips, attached_or_new(call.session, FedBack)
        if plan.ops_by_type:
            skips.uses.note_queues(plan.queues("QueueEnqueue"), plan.queues("QueueClose"))
            for op in plan.ops_by_type.get("MakeIterator", ()):
                skips.start_anew(op.inputs[1].op.name, op)
                self._run.position_of(call.session).note_start(op.inputs[1].op, op)
                state.waiting = {key: each for key, each in state.waiting.items() if key.inputs[0] is not op.inputs[1]}
        if context.saved_iterators:
            SavedIterators.of(self._run, call.session).before_run(call, plan, holders)
        use = fed_back.use_in(plan, call)
        if use:
            skips.before_run(use)
        if holders:
            skips.before_run(plan.use(tuple(holder.name for holder in holders)))
            skips.uses.taken.update(holder.name for holder in holders)
        read = [holder for each in fed_back.reads for holder in each.holders] if use else []
        self._run.position_of(call.session).before_run(call, plan, holders, read)
        return read

    def _execute(self, call: RunCall, plan: StepPlan, holders: List[Any]) -> Any:
        state = SessionState.of(call.session)
        fed_back = attached_or_new(call.session, FedBack)
        attempt = plan.transaction and Attempt(call, plan, holders, self._run.loop.is_alone, fed_back.origin_of)
        try:
            if attempt:
                return attempt.run()
            state.copied.difference_update(plan.written)
            return call.as_it_is()
        except INPUT_ERRORS as error:
            is_undone = attempt.is_undone_without_batch if attempt else not plan.written
            if is_undone and SavedIterators.of(self._run, call.session).after_error(call, plan, holders, error):
                self._before(call, plan, holders)
                return self._execute(call, plan, holders)
            if not (attempt and isinstance(error, tf.errors.InvalidArgumentError)):
                raise
            failure = error
        started = time.monotonic()
        try:
            return Search(attempt).redo(failure)
        except ResilientTrainError as error:
            results = self._without_update(attempt) if attempt.has_refused_nan and not self._run.loop.restores else None
            if results is None:
                raise self._run.stop_with(error) if attempt.has_refused_nan else error from error.__cause__
            state.pending_error = error
            return results
        finally:
            self._run.spend("searching_secs", time.monotonic() - started)

    def _without_update(self, attempt: Attempt) -> Any:
        """The results of a step that is not applied, if the script can see a NaN in them. Else None."""
        transaction, graph = attempt.transaction, attempt.call.session.graph
        held = [each for each in attempt.plan.step.fetched if transaction.in_place_of(each) is not each]
        if not all(isinstance(each, tf.Operation) for each in held):
            return None
        stand_in = transaction.barrier
        fetches = with_leaves(
            attempt.call.fetches, lambda f: stand_in if graphs.elements_of(graph, f)[0] in held else f
        )
        results = attempt.probe(fetches, {transaction.is_off: True})
        return None if _are_finite(results) else results

    def _note_results(self, call: RunCall, plan: StepPlan, holders: List[Any], results: Any) -> None:
        graph = call.session.graph
        if "IteratorToStringHandle" in plan.ops_by_type:
            for fetch, value in zip(leaves(call.fetches), leaves(results)):
                for op in (op for op in graphs.ops_of(graph, [fetch]) if op.type == "IteratorToStringHandle"):
                    Plans.of(graph).handles[value] = op.inputs[0].op
        if holders and plan.purpose is Purpose.READS and "QueueEnqueue" not in plan.ops_by_type:
            pipeline = attached_or_new(graph, GraphInputs).pipeline_at(holders[0]) if len(holders) == 1 else None
            attached_or_new(call.session, FedBack).note_read(plan, holders, results, pipeline)

    def _look_at(self, results: Any, session: Any, state: SessionState) -> None:
        """Without a barrier, a fetched number that is not finite is a reason to look at the weights."""
        if state.steps >= self._next_look and not _are_finite(results):
            self._run.check_weights(session)
            self._next_look = state.steps + _STEPS_BETWEEN_LOOKS


def _are_finite(results: Any) -> bool:
    return all(is_finite(value) for value in leaves(results) if getattr(value, "shape", None) == ())
