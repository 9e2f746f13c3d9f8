"""Gives an iterator that checkpoints hold its guards at the first fault, and brings it back to where it was."""

import contextlib
import time
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Set, Tuple

from resilient_train._input.context import GraphInputs
from resilient_train._text import describe_error, message_and_node, nodes_in
from resilient_train._tf import graphs, tf
from resilient_train._tf.attached import attached, attached_or_new
from resilient_train._tf.run_calls import RunCall
from resilient_train._tf.saved_iterators import SavedIterator, restored_from
from resilient_train._training import iterator_file
from resilient_train._training.attempt import INPUT_ERRORS
from resilient_train._training.input_checkpoints import catch_up, go_back_to_model
from resilient_train._training.plans import StepPlan
from resilient_train._training.position_files import Content, Stored
from resilient_train._training.resume import StoredInput
from resilient_train._training.save_series import SaveCall
from resilient_train._training.session_state import SessionState

if TYPE_CHECKING:
    from resilient_train._training.run import Run


class _Use:
    """Of one saved iterator in one session."""

    def __init__(self, saved: SavedIterator) -> None:
        self.saved = saved
        #: The script's op that has last started it, with the feeds of that run.
        self.initializer: Any = None
        self.feeds: Dict[Any, Any] = {}
        #: Whether a checkpoint has given it a state since.
        self.is_restored = False
        self.is_guarded = self.has_failed = False
        #: The position that is noted beside that checkpoint, until it is next used.
        self.noted: Optional[Content] = None
        #: The steps by which that checkpoint is older than the model's.
        self.steps_behind = 0

    @property
    def pipeline(self) -> Any:
        return self.saved.pipelines.get(self.initializer)


class SavedIterators:
    """Of one session."""

    def __init__(self, run: "Run", session: Any) -> None:
        self._run, self._context = run, attached_or_new(session.graph, GraphInputs)
        self._uses: Dict[SavedIterator, _Use] = {}
        self._settled: Set[SavedIterator] = set()
        #: Whether a hook saves them apart from the model, at steps of its own.
        self.have_own_checkpoints = False

    @classmethod
    def of(cls, run: "Run", session: Any) -> "SavedIterators":
        return attached_or_new(session, cls, lambda: cls(run, session))

    @property
    def have_guards(self) -> bool:
        return any(use.is_guarded or use.noted for use in self._uses.values())

    def is_restored(self, iterator: Any) -> bool:
        use = self._use_of(iterator)
        return bool(use.is_restored if use else attached(iterator, SavedIterator))

    def before_run(self, call: RunCall, plan: StepPlan, holders: List[Any]) -> None:
        position = self._run.position_of(call.session)
        self._settle(call.session)
        for _, use in self._uses_by(plan, "MakeIterator") + self._uses_by(plan, "DeserializeIterator"):
            if use.is_guarded:
                call.session.run(use.saved.initializers(use.initializer).stock, use.feeds)
                position.note_start(use.saved.op, use.initializer)
                use.is_guarded = False
        restored = self._uses_by(plan, "DeserializeIterator") if self.have_own_checkpoints and not plan.written else []
        steps = go_back_to_model(self._run, call, restored_from(restored[0][0], call.feeds)) if restored else 0
        for _, use in restored:
            use.steps_behind = steps
        for op, used in zip(plan.step.input_ops, map(self._use_of, holders)):
            if used is None or used.is_guarded:
                continue
            entry, behind, used.noted, used.steps_behind = used.noted, used.steps_behind, None, 0
            stored, wanted = position.pending(call.session, used.saved.op)
            if entry and not behind:
                self._put_guards(call, op, used, *iterator_file.position_in(entry, used.pipeline.info.fingerprint))
            elif wanted and wanted.pipeline is not None and used.pipeline:
                self._put_guards(call, op, used, stored, wanted)
            elif used.saved.begins_with_guards(used.initializer) and not (used.is_restored or wanted):
                self._start(call, used)
            else:  # It may have had guards in an earlier session.
                self._context.note_pipeline(used.saved.op, used.initializer, None)
                self._context.skips.uses.initializers[used.saved.op.name] = used.initializer
                if wanted and behind:
                    catch_up(self._run, call, op, behind * holders.count(used.saved.op), wanted)

    def after_run(self, call: RunCall, plan: StepPlan) -> None:
        for op, use in self._uses_by(plan, "MakeIterator"):
            use.initializer, use.feeds, use.is_restored, use.noted = op, dict(call.feeds), False, None
            if use.has_failed and use.pipeline:
                self._start(call, use)
            elif op in use.saved.late and use.pipeline:
                call.session.run(use.saved.initializers(op).stock, use.feeds)
        for op, use in self._uses_by(plan, "DeserializeIterator"):
            prefix, use.is_restored = restored_from(op, call.feeds), True
            use.noted = iterator_file.find(prefix, use.saved.op.name) if prefix and use.pipeline else None

    def after_error(self, call: RunCall, plan: StepPlan, holders: List[Any], error: Exception) -> bool:
        """For a run that has changed nothing. True if it is to be made again."""
        use = self._use_of(holders[0]) if len(holders) == 1 and not plan.step.called_once else None
        if use is None or use.is_guarded or not use.saved.has_fixed_order(use.initializer):
            return False
        (op,), name = plan.step.input_ops, use.saved.op.name
        if op.name not in nodes_in(_as_op_error(error)) or graphs.in_control_flow(op):
            return False
        is_counted = not (use.is_restored or SessionState.of(call.session).has_moved_rows)
        runs = self._run.position_of(call.session).taken[name]
        taken = runs - 1 if is_counted else self._batches_before(call, use, error)
        if taken is None:
            return False
        self._run.ledger.warn_once(
            "{} is saved in checkpoints, and gets its guards only now. {}".format(
                name, describe_error(_as_op_error(error), 300)
            )
        )
        self._put_guards(call, op, use, Stored(), StoredInput(taken, why_unknown="its iterator was saved"))
        return True

    def with_positions(self, session: Any, call: SaveCall) -> SaveCall:
        """The save, with a note of where the iterators are whose state it does not hold."""

        def noted(path: str, save: Callable[[], Any]) -> Any:
            position = self._run.position_of(session)
            entries = {
                use.saved.op.name: use.noted or iterator_file.entry(position.of_input(use.saved.op), use.pipeline)
                for use in self._uses.values()
                if use.noted or use.is_guarded
            }
            return iterator_file.saved_with(entries, path, save)

        self._settle(session)
        if not self.have_guards or call.is_export:
            return call
        return call._replace(
            save=lambda path, number: noted(path, lambda: call.save(path, number)),
            write=lambda prefix: noted(prefix, lambda: call.write(prefix) and prefix),
        )

    def _settle(self, session: Any) -> None:
        """For those that the script has begun to save after a run. One that has been read keeps its guards."""
        for saved in (each for each in self._context.saved_iterators if each.late and each not in self._settled):
            self._settled.add(saved)
            use, position = self._use_of(saved.op), self._run.position_of(session)
            initializer = position.initializers.get(saved.op.name)
            if use and initializer in saved.late and initializer in saved.pipelines:
                use.initializer, ops = initializer, saved.initializers(initializer)
                use.is_guarded = use.has_failed = bool(position.taken[saved.op.name])
                with contextlib.suppress(tf.errors.InvalidArgumentError):  # It needs feeds, which are not kept.
                    session.run(ops.save_spare if use.is_guarded else ops.stock)

    def _uses_by(self, plan: StepPlan, op_type: str) -> List[Tuple[Any, _Use]]:
        ops = plan.ops_by_type.get(op_type, ())
        found = [(op, self._use_of(op.inputs[1].op if op_type == "MakeIterator" else op)) for op in ops]
        return [(op, use) for op, use in found if use]

    def _use_of(self, op: Any) -> Optional[_Use]:
        saved = attached(op, SavedIterator)
        if saved is None or self._run.mode != "train" or not self._run.loop.is_alone:
            return None
        if saved not in self._uses:
            self._uses[saved] = _Use(saved)
            if len(saved.pipelines) == 1:  # A restore may be all that starts it.
                (self._uses[saved].initializer,) = saved.pipelines
        return self._uses[saved]

    def _start(self, call: RunCall, use: _Use) -> None:
        initializers, iterator = use.saved.initializers(use.initializer), use.saved.op
        for op in initializers.guarded, initializers.save_spare:  # Two that share a dataset segfault on 1.12.
            call.session.run(op, use.feeds)
        use.is_guarded = use.has_failed = True
        self._context.skips.start_anew(iterator.name, initializers.guarded)
        self._context.note_pipeline(iterator, initializers.guarded, use.pipeline)

    def _put_guards(self, call: RunCall, op: Any, use: _Use, stored: Stored, wanted: StoredInput) -> None:
        self._start(call, use)
        self._run.position_of(call.session).move_on(call, op, use.saved.op, stored, wanted)

    def _batches_before(self, call: RunCall, use: _Use, error: Exception) -> Optional[int]:
        """Those that a new iterator gives before it fails in the same way. None if it does not, or not in time."""
        deadline, count = time.monotonic() + self._run.policy.max_catch_up_secs, 0
        call.session.run(use.saved.initializers(use.initializer).spare, use.feeds)
        try:
            with self._run.link.activity("replaying"):
                while time.monotonic() < deadline:
                    call.session.run(use.saved.spare_next)
                    count += 1
        except (*INPUT_ERRORS, tf.errors.OutOfRangeError) as again:
            return (
                count if message_and_node(_as_op_error(again))[0] == message_and_node(_as_op_error(error))[0] else None
            )
        return None


def _as_op_error(error: Exception) -> Any:
    if isinstance(error, UnicodeDecodeError):
        return tf.errors.InvalidArgumentError(None, None, error.object.decode(errors="replace"))
    return error
