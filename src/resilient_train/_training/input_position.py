"""How far one session has come in the inputs that it trains on, and what is stored of that with a checkpoint."""

import collections
import contextlib
import os
import threading
from typing import TYPE_CHECKING, Any, Counter, Dict, Iterator, List, Optional, Set, Tuple

from resilient_train._input.context import GraphInputs
from resilient_train._ledger import content_key
from resilient_train._rules import Purpose, Refusal
from resilient_train._text import describe_error
from resilient_train._tf import sessions
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.effects import source_of
from resilient_train._tf.run_calls import RunCall
from resilient_train._training import script_state
from resilient_train._training.fed_back import FedBack
from resilient_train._training.plans import StepPlan
from resilient_train._training.position_files import Content, Keys, Stored
from resilient_train._training.resume import InputResume, StoredInput, inputs_in
from resilient_train._training.saved_iterators import SavedIterators
from resilient_train._training.script_record import ScriptRecord
from resilient_train._training.script_state import ScriptState
from resilient_train._training.session_state import SessionState

if TYPE_CHECKING:
    from resilient_train._training.run import Run


class InputPosition:
    """Each input goes by the name of its iterator or its dequeue op, and is moved on when it is first used."""

    def __init__(self, run: "Run", session: Any) -> None:
        self._run, self._context = run, attached_or_new(session.graph, GraphInputs)
        self._state = SessionState.of(session)
        self._lock = threading.RLock()
        self._resume = InputResume(run, self._context)
        #: Of the checkpoint that was restored. None until that is known.
        self.stored: Optional[Stored] = None
        self._pending: Dict[str, StoredInput] = {}
        #: The pipeline of each input that has been used since it was started, and the batches since then.
        self._pipelines: Dict[str, Any] = {}
        self.taken: Counter[str] = collections.Counter()
        #: The op that has last started each iterator in this session.
        self.initializers: Dict[str, Any] = {}
        self._trained: Set[str] = set()
        self._ended: Set[str] = set()
        #: The inputs that have been started again after they were trained on.
        self._restarted: Set[str] = set()
        self._found_keys: Optional[Keys] = None
        self.script = ScriptRecord(run, session)

    def find(self, session: Any) -> Stored:
        with self._lock, sessions.unobserved():
            if self.stored is None and self._run.mode == "train":
                origin = self._state.origins.origin()
                step = None if self._run.is_block else self._state.global_step(session)
                restored = origin and origin.checkpoint or min(self._state.origins.checkpoints, default=None)
                self.stored = self._run.positions.find(self._keys(), step, restored)
                self._pending = inputs_in(self.stored) if self.stored else {}
                self.script.load(self.stored.content if self.stored else {})
            return self.stored or Stored()

    def before_runner(self, session: Any) -> None:
        """A runner reads ahead at once."""
        if self._run.mode != "train":
            return
        stored = self.find(session)
        queued = [each for each in self._context.pipelines if each.info.is_queued]
        for pipeline in (each for each in queued if each not in self._resume.started):
            self._resume.start_queues(pipeline, stored, self._pending)

    def note_start(self, iterator: Any, initializer: Any) -> None:
        name = iterator.name
        self.initializers[name] = initializer
        if self.taken.pop(name, 0) and name in self._trained:
            self._restarted.add(name)
        self._pipelines.pop(name, None)
        self._ended.discard(name)

    def note_end(self, holders: List[Any]) -> bool:
        """Whether one of them has been trained on, or was going to be."""
        names = {holder.name for holder in holders}
        self._ended |= names
        self._resume.report()
        return bool(names & self._trained or self._resume.has_moved)

    def before_run(self, call: RunCall, plan: StepPlan, holders: List[Any], fed_back: List[Any]) -> None:
        """``fed_back`` are the inputs whose batches the run is fed."""
        if self._run.mode != "train":
            return
        if plan.purpose is Purpose.TRAINS:
            self._trained.update(holder.name for holder in holders + fed_back)
        for op, holder in zip(plan.step.input_ops, holders):
            if holder.name not in self._pipelines:
                with self._lock:
                    self._begin(call, plan, op, holder, holders)
            self.taken[holder.name] += 1

    def refusal_to_resume(self) -> Optional[Refusal]:
        """What a recovery would say of the inputs that have been trained on."""
        pipelines = [self._pipelines[name] for name in sorted(self._trained & self._pipelines.keys())]
        return next(filter(None, (self._resume.refusal_for(each, self._state) for each in pipelines)), None)

    def after_step(self, session: Any, plan: StepPlan) -> None:
        self._resume.report()
        if self._state.steps == 1:
            self.script.after_first_step(session, plan)
        if self._run.positions.is_due():
            with self._warning():
                self.store(session, self._state.global_step(session) or self._state.step, "", {})

    def _begin(self, call: RunCall, plan: StepPlan, op: Any, holder: Any, holders: List[Any]) -> None:
        if holder.name in self._pipelines:
            return
        stored, pipeline = self.find(call.session), self._context.pipeline_at(holder)
        is_filled_by_script = (
            holder is op and op.inputs and source_of(op.inputs[0]).name in self._context.skips.uses.filled_queues
        )
        number = self._context.pipelines.index(pipeline) if pipeline else None
        wanted = self._pending.get(holder.name)
        if (
            wanted
            and wanted.pipeline == number
            and plan.purpose in (Purpose.READS, Purpose.TRAINS, Purpose.MAKES_METRICS)
        ):
            del self._pending[holder.name]
            self._trained.add(holder.name)
        elif plan.purpose is Purpose.TRAINS and "inputs" not in stored.content and holder.name not in self._restarted:
            wanted = self._resume.of_all_inputs(stored, pipeline, holders.count(holder))
        else:
            wanted = None
        if wanted and not plan.is_step and self.script.has_started_over(script_state.in_frames()):
            wanted = None
        ops = {holder: op, **({} if pipeline or not wanted else self._copies_beside(plan, holder, holders))}
        with self._run.link.activity("replaying") if wanted else contextlib.ExitStack():
            is_restored = SavedIterators.of(self._run, call.session).is_restored(holder)
            wanted = None if is_filled_by_script or is_restored else wanted
            taken = self._resume.move_on(call, list(ops.values()), pipeline, stored, wanted)
        for each in ops:
            self.taken[each.name], self._pipelines[each.name] = taken, pipeline
            if each is not holder:
                self._pending.pop(each.name, None)

    def pending(self, session: Any, iterator: Any) -> Tuple[Stored, Optional[StoredInput]]:
        """What the restored checkpoint has of an input that has not been used yet."""
        return self.find(session), self._pending.get(iterator.name)

    def move_on(self, call: RunCall, op: Any, iterator: Any, stored: Stored, wanted: StoredInput) -> None:
        """For a saved iterator that has just been given guards."""
        pipeline = self._pipelines[iterator.name] = self._context.pipeline_at(iterator)
        self._pending.pop(iterator.name, None)
        with self._run.link.activity("replaying"):
            self.taken[iterator.name] = self._resume.move_on(call, [op], pipeline, stored, wanted)

    def of_input(self, iterator: Any) -> Tuple[StoredInput, int]:
        """Its position, and the number of examples that were trained on."""
        pipeline = self._pipelines.get(iterator.name)
        entry = self._resume.entry(pipeline, self.taken[iterator.name], self._state.has_moved_rows)
        return entry, self._resume.examples + (pipeline.progress.examples if pipeline else 0)

    def _copies_beside(self, plan: StepPlan, holder: Any, holders: List[Any]) -> Dict[Any, Any]:
        """The iterators of other devices that share a dataset with this one. Each waits for the others."""
        shared = [each.beyond().consumers for each in self._context.pipelines]
        names = {name for consumers in shared if holder.name in consumers for name in consumers}
        return {each: op for op, each in zip(plan.step.input_ops, holders) if each.name in names and each is not holder}

    def after_script_state(self, session: Any, script: ScriptState) -> None:
        """At the first step, and at the first after each save."""
        if script.first is None:
            self.find(session)
            self._pending = self._pending if self.script.at_first_step(session, script) else {}
        else:
            with self._warning():
                self.script.after_save(session, script, lambda name: not self.taken[name] or name in self._ended)

    def store(self, session: Any, step: int, path: str, facts: Dict[str, Any]) -> None:
        """Between two steps. ``facts`` are of the script's saves. Raises ``OSError``."""
        stored = self.find(session)
        if not self._state.steps and stored.batches:  # It is where it was.
            known = stored.content or {"batches": stored.batches}
            self._run.positions.store(self._keys(), step, path, dict(known, steps=step))
            return
        inputs = {name: each.as_json() for name, each in self._pending.items()}
        followed = [each.state for each in self._pending.values()]
        unfed = {holder.name: read for read in attached_or_new(session, FedBack).unfed() for holder in read.holders}
        for name in sorted(self._trained & self._pipelines.keys()):
            pipeline, is_ahead = self._pipelines[name], name in unfed and self.taken[name] > 0
            with pipeline.without_last_batch() if pipeline and is_ahead else contextlib.ExitStack():
                entry = self._resume.entry(pipeline, self.taken[name] - is_ahead, self._state.has_moved_rows)
            is_single_pass = not (self._restarted or self._resume.may_be_endless(session.graph, self._pipelines[name]))
            inputs[name] = entry._replace(has_ended=name in self._ended, is_single_pass=is_single_pass).as_json()
            followed.append(entry.state)
        content: Content = {
            "input": self._keys().input,
            "batches": max((each["taken"] for each in inputs.values()), default=0),
            "examples": self._resume.examples + sum(p.progress.examples for p in set(self._pipelines.values()) if p),
            "pipelines": followed,
            "queues": [],
            "inputs": {name: dict(each, at=at) for at, (name, each) in enumerate(inputs.items())},
            "steps": step,
        }
        script = self.script.at_save(session, facts, list(inputs))
        content.update({} if script is None else {"script": script})
        self._run.positions.store(self._keys(), step, path, content)

    def _keys(self) -> Keys:
        """As they were when the position was looked for, since a script may build further inputs later."""
        if self._found_keys is None or self.stored is None and not self._state.steps:
            files = self._context.skips.expected_files
            parts = {pipeline.info.fingerprint for pipeline in self._context.pipelines} | files
            basenames = (os.fsencode(os.path.basename(path)) for path in files)
            self._found_keys = Keys(content_key(*sorted(map(os.fsencode, parts))), content_key(*sorted(basenames)))
        return self._found_keys

    @contextlib.contextmanager
    def _warning(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._run.ledger.warn_once("The input's position cannot be stored. " + describe_error(error).split("'")[0])
