"""What a checkpoint's position notes of the script's own state, and whether a relaunch has come back to that."""

from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional

from resilient_train._rules import RelaunchFacts
from resilient_train._tf.attached import attached, attached_or_new
from resilient_train._training import script_state
from resilient_train._training.plans import StepPlan
from resilient_train._training.position_files import PROCESS, Content
from resilient_train._training.python_sources import PythonSources
from resilient_train._training.script_state import ScriptState
from resilient_train._training.unsaved_state import UnsavedState

if TYPE_CHECKING:
    from resilient_train._training.run import Run


class ScriptRecord:
    """Of one session."""

    def __init__(self, run: "Run", session: Any) -> None:
        self._run = run
        self._script: Content = {}
        self._has_single_pass = self._has_stored = False
        #: The counters that a relaunch has lost, which is harmless only if they do not end the loop.
        self._lost_counters: List[str] = []
        #: The Python loaders that it has begun anew, which is harmless only if their end is never reached.
        self._lost_loaders: List[str] = []
        self._unsaved = attached_or_new(session, UnsavedState)

    def load(self, position: Content) -> None:
        inputs = position.get("inputs", {})
        self._script = dict(position.get("script", {}))
        self._has_single_pass = bool(inputs) and all(each["is_single_pass"] for each in inputs.values())

    def at_first_step(self, session: Any, script: ScriptState) -> bool:
        """False if the script has started over, so that the position does not apply."""
        script.first = self._script.get("first", script.now)
        has_started_over = self.has_started_over(script.now)
        if has_started_over:
            self._script, script.first = {}, script.now
        if self._run.loop.is_alone:
            first, then, process = self._script.get("unsaved", ({}, {}, ""))
            self._unsaved.set_back(session, first, then, process == PROCESS)
        return not has_started_over

    def after_first_step(self, session: Any, plan: StepPlan) -> None:
        if self._script.get("python"):
            earlier, what = self._script["python"], "the Python function of {} begins anew".format
            self._lost_loaders = [what(op.name) for op in plan.step.loaders if op.name in earlier]
            self._check_relaunch([what(name) for name in PythonSources.of(session.graph).begun_anew(earlier)])

    def at_save(self, session: Any, facts: Dict[str, Any], inputs: List[str]) -> Optional[Content]:
        """What is to be stored. ``facts`` are of the script's saves."""
        script = attached(session, ScriptState)
        if not script or script.first is None:
            return None
        first, saved = script.first, script.values(session)
        has_schedule = script_state.has_fed_changed(first, saved) or self._script.get("has_schedule", False)
        self._script.update(facts, first=first, saved=saved, inputs=inputs, has_schedule=has_schedule)
        python = {**PythonSources.of(session.graph).with_state, **self._script.get("python", {})}
        self._script.update(self._unsaved_state(session), python=python)
        self._script = {name: value for name, value in self._script.items() if name not in ("next", "anew")}
        script.is_due = self._has_stored = True
        return dict(self._script)

    def after_save(self, session: Any, script: ScriptState, is_anew: Callable[[str], bool]) -> None:
        """At the next step. ``is_anew`` says whether an input starts anew for it. Raises ``OSError``."""
        if not self._has_stored:
            return
        saved, first = self._script.get("saved", {}), script.first or {}
        again = {name for name, value in script.now.items() if first.get(name) == value != saved.get(name, value)}
        self._script["recurring"] = sorted(again.union(self._script.get("recurring", ())))
        anew = list(filter(is_anew, self._script.get("inputs", ())))
        self._script["starts_anew"] = bool(anew)
        unsaved = self._unsaved_state(session)

        def change(content: Content) -> None:
            content["script"] = dict(content.get("script", {}), next=script.now, anew=anew, **unsaved)

        if script.now or anew or unsaved:
            self._run.positions.amend(change)

    def has_started_over(self, now: script_state.Values) -> bool:
        """Whether the script has not come to the checkpoint as it was there. A relaunch then stops."""
        lost = script_state.reset(self._script, now)
        if not lost:
            return False
        ends_by_itself = self._run.loop.has_last_step or self._run.loop.ends_by_global_step or self._has_single_pass
        may_go_on = ends_by_itself and not (self._script.get("has_schedule") or self._script.get("chooses_saves"))
        described = script_state.describe(lost, now)
        if not may_go_on or script_state.has_fed(lost):
            self._check_relaunch(described)
        self._lost_counters = described if may_go_on else self._lost_counters
        return not (may_go_on or self._run.link.relaunched)

    def check_end(self) -> None:
        """For a loop that has ended well."""
        outcome = self._run.outcome
        is_at_target = outcome.target is not None and (outcome.step or 0) >= outcome.target
        if not (outcome.input_ended or is_at_target or self._run.loop.ends_by_global_step):
            self._check_relaunch(self._lost_counters)
        if outcome.input_ended:
            self._check_relaunch(self._lost_loaders)

    def _unsaved_state(self, session: Any) -> Dict[str, Any]:
        now = self._unsaved.snapshot(session) if self._run.loop.is_alone else {}
        is_same_process = self._script.get("unsaved", ("",))[-1] == PROCESS
        first = self._script["unsaved"][0] if is_same_process else self._unsaved.first
        return {"unsaved": (first, now, PROCESS)} if now else {}

    def _check_relaunch(self, lost: List[str]) -> None:
        """``lost`` says in words what the script no longer has of its state at the checkpoint."""
        if lost:
            self._run.link.check_relaunch(RelaunchFacts(not_restored="", reset=tuple(lost)))
