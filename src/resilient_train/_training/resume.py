"""Brings an input to where a checkpoint was taken.

The examples that were trained on are left out. Where only that gives the same random draws, or where they are not
known, the batches are taken again.
"""

import contextlib
import time
from typing import TYPE_CHECKING, Any, Callable, Dict, List, NamedTuple, Optional, Set, Tuple

from resilient_train._errors import DataError
from resilient_train._input.context import GraphInputs
from resilient_train._input.progress import Resume
from resilient_train._rules import Refusal, ResumeFacts, Way, may_resume
from resilient_train._text import counted, printable
from resilient_train._tf import graphs, tf
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.input_graphs import InputGraph
from resilient_train._tf.run_calls import RunCall
from resilient_train._training.position_files import Stored

if TYPE_CHECKING:
    from resilient_train._training.run import Run

PREFACE = "The input cannot resume at its position"


class StoredInput(NamedTuple):
    #: The batches since it was started. None if they are not known.
    taken: Optional[int]
    #: The number of its pipeline, and the snapshot of that.
    pipeline: Optional[int] = None
    state: Dict[str, Any] = {"sources": None}
    why_unknown: str = ""
    has_moved_rows: bool = False
    never_ends: bool = False
    has_ended: bool = False
    #: Whether its end would end the loop.
    is_single_pass: bool = False

    def as_json(self) -> Dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if name != "state"}


def inputs_in(stored: Stored) -> Dict[str, StoredInput]:
    """Without those that the script has started anew before its next step."""
    script, found = stored.content.get("script", {}), {}
    for name, given in {} if stored.is_other_input else stored.content.get("inputs", {}).items():
        fields = {key: value for key, value in given.items() if key in StoredInput._fields}
        entry = StoredInput(state=stored.content["pipelines"][given["at"]], **fields)
        starts_anew = name in script["anew"] if "anew" in script else script.get("starts_anew")
        if (
            entry.has_ended
            and "anew" not in script
            and not starts_anew
            and name.rpartition("/")[2].startswith("Iterator")
        ):
            entry = StoredInput(
                None, entry.pipeline, why_unknown="it had ended, and the script may start it anew or not"
            )
        found.update({} if starts_anew else {name: entry})
    return found


class _Slow:
    """Of a run: whether a replay has taken too long."""

    is_so = False


class _Facts:
    """Of a graph, for the inputs that have no pipeline."""

    def __init__(self, graph: Any, has_pipelines: bool) -> None:
        self.has_fixed_order, self.may_be_endless = False, True
        with contextlib.suppress(ValueError):  # A graph of 2 GB has no definition.
            found = InputGraph(graph)
            self.has_fixed_order, self.may_be_endless = found.has_fixed_order(not has_pipelines), found.may_be_endless


def _facts_of(graph: Any) -> _Facts:
    return attached_or_new(graph, _Facts, lambda: _Facts(graph, bool(attached_or_new(graph, GraphInputs).pipelines)))


def _is_fixed(graph: Any, pipeline: Any) -> bool:
    pipelines = [pipeline] if pipeline else attached_or_new(graph, GraphInputs).pipelines
    is_fixed = all(each.info.is_deterministic and "Generator" not in each.info.kinds for each in pipelines)
    return is_fixed and (pipeline is not None or _facts_of(graph).has_fixed_order)


def refusal_to_resume(graph: Any, pipeline: Any, why_unknown: str, has_moved_rows: bool = False) -> Optional[Refusal]:
    """What a recovery would say of one input. ``pipeline`` is None if it has no guards."""
    why = why_unknown if pipeline else "this input has no guards"
    is_fixed = bool(why) and not has_moved_rows and _is_fixed(graph, pipeline)
    return may_resume(ResumeFacts(Way.REPLAY if why else Way.LEAVE_OUT, why, is_fixed))


class InputResume:
    """Of one session."""

    def __init__(self, run: "Run", context: GraphInputs, clock: Callable[[], float] = time.monotonic) -> None:
        self._run, self._context, self._clock = run, context, clock
        self._max_secs = run.policy.max_catch_up_secs
        #: The pipelines that are followed, and those of them that leave examples out.
        self.started: Set[Any] = set()
        self._leaving_out: Set[Any] = set()
        #: The examples that were trained on before this session, unless they are taken again.
        self.examples = 0
        self.has_moved = False
        self._is_exact = True
        self._unreported: Optional[Tuple[str, Dict[str, Any]]] = None
        self._numbered: List[Any] = []

    def entry(self, pipeline: Any, taken: int, has_moved_rows: bool) -> StoredInput:
        if pipeline is None:
            return StoredInput(taken, has_moved_rows=has_moved_rows)
        state, number = pipeline.progress.snapshot(), self._context.pipelines.index(pipeline)
        never_ends = any(source.contents is not None and source.count < 0 for source in pipeline.table.sources)
        return StoredInput(taken, number, state, pipeline.progress.why_unknown, has_moved_rows, never_ends)

    def refusal_for(self, pipeline: Any, state: Any) -> Optional[Refusal]:
        """Were it to resume where it is. ``state`` is the session's."""
        if self._run.policy.restart_input or self._run.positions.is_of_task:
            return None
        return refusal_to_resume(
            self._run.graph, pipeline, pipeline and pipeline.progress.why_unknown, state.has_moved_rows
        )

    def may_be_endless(self, graph: Any, pipeline: Any) -> bool:
        return pipeline.info.is_endless if pipeline else _facts_of(graph).may_be_endless

    def of_all_inputs(self, stored: Stored, pipeline: Any, uses: int) -> Optional[StoredInput]:
        """For a position that has one count for all the inputs of a step, and lists their pipelines in order."""
        if stored.is_other_input:
            self._start_anew(ResumeFacts(Way.START_ANEW, is_other_input=True))
        if stored.batches == 0 and not stored.gap:
            return None
        self._numbered += [pipeline] if pipeline not in self._numbered else []
        states, at = stored.content.get("pipelines", ()), self._numbered.index(pipeline)
        state = states[at] if pipeline and at < len(states) else {"sources": None}
        return StoredInput(stored.batches and stored.batches * uses, state=state)

    def start_queues(self, pipeline: Any, stored: Stored, pending: Dict[str, StoredInput]) -> None:
        number = self._context.pipelines.index(pipeline)
        wanted = next((each for each in pending.values() if each.pipeline == number), None)
        queued = [each for each in self._context.pipelines if each.info.is_queued]
        if "inputs" not in stored.content and queued.index(pipeline) in stored.content.get("queues", ()):
            state = stored.content["pipelines"][stored.content["queues"].index(queued.index(pipeline))]
            wanted = StoredInput(stored.batches, state=state)
        self._start(pipeline, stored, wanted)

    def move_on(
        self, call: RunCall, ops: List[Any], pipeline: Any, stored: Stored, wanted: Optional[StoredInput]
    ) -> int:
        """Before the first run of input ops that go together. Returns the batches that are behind each then."""
        op = ops[0]
        if stored.is_other_input:
            self._start_anew(ResumeFacts(Way.START_ANEW, is_other_input=True))
        if pipeline and not pipeline.info.is_queued:
            self._start(pipeline, stored, wanted)
        if wanted is None:
            return 0
        self.has_moved = True
        facts = self._facts(Way.REPLAY, pipeline, wanted)._replace(
            is_deterministic=self._has_order(op, pipeline, wanted)
        )
        taken, gap = wanted.taken or 0, stored.gap if facts.is_deterministic else 0
        if pipeline in self._leaving_out:
            self._is_exact &= facts.is_deterministic and not pipeline.info.needs_replay
            message = "The input goes on after batch {:,}, without the {} that were trained on."
            details = {"batches": taken, "how": "left_out", "examples": self.examples}
            self._unreported = message.format(taken, counted(self.examples, "example")), details
            with contextlib.suppress(tf.errors.OutOfRangeError):
                return taken + self._replay(call, ops, gap)
            return taken
        if may_resume(facts):
            self._start_anew(facts._replace(way=Way.START_ANEW))
            if pipeline and wanted.never_ends:  # If it does end, it had epochs after all.
                pipeline.progress.resume = Resume(on_mismatch=self._on_mismatch, is_anew=True)
            return 0
        try:
            done = self._replay(call, ops, taken + gap)
        except tf.errors.OutOfRangeError as error:
            self._context.errors.check()
            message = (
                "{}: it has ended before the {} that were trained on, so it has changed. To go on with it from its "
            )
            message += "beginning, set Policy.restart_input."
            raise DataError(message.format(PREFACE, counted(taken, "batch", "batches"))) from error
        if done < taken:
            slow = attached_or_new(self._run, _Slow)
            if self._run.loop.restores and not slow.is_so and not may_resume(facts._replace(way=Way.LEAVE_OUT)):
                slow.is_so = True
                message = (
                    "The batches cannot be taken again within Policy.max_catch_up_secs, so random draws will differ."
                )
                raise tf.errors.AbortedError(None, None, message)
            self._start_anew(facts._replace(way=Way.START_ANEW, is_too_slow=True))
        elif done:
            message = "The input goes on after batch {:,}: exactly.".format(done)
            self._run.ledger.record("input_resumed", message, batches=done, exact=True, how="replayed")
        return done

    def report(self) -> None:
        """Only when a batch has come is it known whether the order was kept."""
        if self._unreported:
            (message, details), self._unreported = self._unreported, None
            self._run.ledger.record("input_resumed", message, exact=self._is_exact, **details)

    def _start(self, pipeline: Any, stored: Stored, wanted: Optional[StoredInput]) -> None:
        self.started.add(pipeline)
        self._leaving_out.discard(pipeline)
        pipeline.start_session(is_followed=True)
        if wanted is None or self._run.policy.restart_input:
            return
        pipeline.progress.seed = wanted.state.get("seed", pipeline.progress.seed)
        loop, info = self._run.loop, pipeline.info
        can_replay = loop.restores and loop.is_alone and self._max_secs and not attached_or_new(self._run, _Slow).is_so
        prefers_replay = info.needs_replay and "Generator" not in info.kinds and not wanted.has_moved_rows
        if not (can_replay and prefers_replay) and not may_resume(self._facts(Way.LEAVE_OUT, pipeline, wanted)):
            deadline = time.monotonic() + (0 if info.needs_replay else self._max_secs)
            resume = Resume(deadline=deadline, on_late=self._on_order_lost, on_mismatch=self._on_mismatch)
            pipeline.progress.restore(wanted.state, resume, info.may_start_late)
            self._leaving_out.add(pipeline)
            self.examples = stored.content["examples"]

    def _facts(self, way: Way, pipeline: Any, wanted: StoredInput) -> ResumeFacts:
        why = pipeline.info.why_unknown if pipeline else "this input has no guards"
        if not why and wanted.state["sources"] is None:
            why = wanted.why_unknown or "their list is missing or damaged"
        if not why and pipeline not in self.started:
            why = "its queue runners had started before the checkpoint was restored"
        return ResumeFacts(
            way,
            wanted.why_unknown if wanted.taken is None and wanted.why_unknown else why,
            never_ends=wanted.never_ends,
        )

    def _has_order(self, op: Any, pipeline: Any, wanted: StoredInput) -> bool:
        if (
            wanted.taken is None
            or wanted.has_moved_rows
            or graphs.in_control_flow(op)
            or self._run.policy.restart_input
        ):
            return False
        return _is_fixed(op.graph, pipeline)

    def _replay(self, call: RunCall, ops: List[Any], count: int) -> int:
        """Returns how many batches it has taken. It gives up as soon as the time is not going to be enough."""
        started, options = self._clock(), tf.RunOptions(timeout_in_ms=int(1000 * max(self._max_secs, 1)))
        for done in range(count):
            self._run.preemption.answer()
            spent = self._clock() - started
            is_hopeless = spent > self._max_secs / 4 and spent * count > self._max_secs * max(done, 1)
            if spent > self._max_secs or is_hopeless:
                return done
            try:
                if "Iterator" in ops[0].type:
                    call.run(ops, call.feeds)
                else:  # A queue whose runners have not been started would wait for ever.
                    call.session.run(ops, options=options)
            except tf.errors.DeadlineExceededError:
                return done
        return count

    def _start_anew(self, facts: ResumeFacts) -> None:
        policy, ledger = self._run.policy, self._run.ledger
        facts = facts._replace(may_start_anew=policy.restart_input, is_one_of_several=self._run.positions.is_of_task)
        refusal = may_resume(facts)
        if refusal:
            self._context.errors.stop(refusal.error(PREFACE))
        self._is_exact = False
        if facts.is_other_input:
            ledger.warn_once(
                "The input's position was stored for other files or another pipeline, so it is not applied."
            )
        elif policy.restart_input:
            ledger.warn_once("The input starts from its beginning, since Policy.restart_input is set.")
        else:
            why = "a generator that never ends has no epochs to keep" if facts.never_ends else facts.why_unknown
            ledger.warn_once("The input starts from its beginning, since {}.".format(why))

    def _on_mismatch(self, what: str, is_other_data: bool, never_ends: bool) -> None:
        if is_other_data:
            self._is_exact = False
            message = "{} has changed since the checkpoint, so all of it is read.".format(printable(what))
            self._run.ledger.warn_once(message[0].upper() + message[1:] if " in memory" in what else message)
        else:
            self._start_anew(ResumeFacts(Way.START_ANEW, what, never_ends=never_ends))

    def _on_order_lost(self) -> None:
        self._is_exact = False
        self._run.ledger.warn_once(
            "The epochs that are over cannot pass the input's shuffle within Policy.max_catch_up_secs. Each example is "
            "still trained on once an epoch, but in another order than without the fault."
        )
