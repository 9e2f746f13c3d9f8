"""Sorts a directory's events into incidents and lost data."""

import collections
import os
import re
from typing import Counter, Dict, List, NamedTuple, Optional, Tuple

from resilient_train._check import kinds
from resilient_train._check.history.losses import Losses, Setback, count_losses, step_of
from resilient_train._check.settings import UsageError
from resilient_train._errors import ResilientTrainError
from resilient_train._integrations.files import file_system
from resilient_train._ledger import Event, Report, read_report
from resilient_train._ledger.events import DIRECTORY
from resilient_train._ledger.report import whole_number
from resilient_train._text import counted

_ROUTINE = ("run_started", "resumed", "checkpoint_saved", "evaluated", "input_resumed", "fine_tuned")
_LOST_DATA = ("bad_example", "damaged_range", "not_records")
_ACTIONS = {
    "retry": "Tried again",
    "relaunch": "Relaunched the process",
    "rollback": "Went back to the last finite checkpoint",
    "skipped_batch": "Left the batch out",
    "checkpoint_set_aside": "Set the checkpoint aside",
    "state_repaired": "Wrote the state file again",
    "second_look": "Read it again, and lost nothing",
    "preempted": "Left at the signal",
    "stall": "Warned",
    "warning": "Warned",
    "run_ended": "Stopped the run",
}


class Incident(NamedTuple):
    event: Event
    step: Optional[int]
    #: What was done about it. Empty for a kind that this release does not know.
    action: str
    #: Set on the last interruption before training went on.
    setback: Optional[Setback]


class Reason(NamedTuple):
    """The data that was lost for one reason."""

    code: str
    title: str
    remedy: str
    events: List[Event]


class History(NamedTuple):
    report: Report
    incidents: List[Incident]
    reasons: List[Reason]
    losses: Losses

    @property
    def runs(self) -> int:
        return len(self.report.of_kind("run_started"))

    @property
    def last_step(self) -> Optional[int]:
        return self.losses.track[-1][1] if self.losses.track else None

    @property
    def examples_lost(self) -> int:
        return sum(examples_in(event) for reason in self.reasons for event in reason.events)

    def by_file(self) -> List[Tuple[str, Counter[str]]]:
        """For each file, the entries for each reason's title. The file with the most comes first."""
        files: Dict[str, Counter[str]] = collections.defaultdict(collections.Counter)
        for reason in self.reasons:
            for event in reason.events:
                files[text_of(event, "path")][reason.title] += 1
        return sorted(files.items(), key=lambda item: -sum(item[1].values()))


def read_history(model_dir: str) -> History:
    """Raises ``UsageError`` for a directory without a ledger that can be read."""
    fs = file_system(model_dir)
    parent, name = os.path.split(model_dir.rstrip("/\\"))
    if name == DIRECTORY and any(entry.startswith("events-") for entry in fs.listdir(model_dir)):
        model_dir = parent or os.curdir
    try:
        report = read_report(fs, model_dir)
    except ResilientTrainError as error:
        raise UsageError(str(error)) from error
    losses = count_losses(report.events)
    setbacks = {setback.causes[-1]: setback for setback in losses.setbacks if setback.causes}
    incidents = [
        Incident(event, step_of(event), _action(event, setbacks.get(place)), setbacks.get(place))
        for place, event in enumerate(report.events)
        if event.kind not in _ROUTINE + _LOST_DATA and not _is_good_end(event)
    ]
    reasons: Dict[Tuple[str, str], Reason] = {}
    for event in report.of_kind(*_LOST_DATA):
        reason = _reason_for(event)
        reasons.setdefault((reason.code, reason.title), reason).events.append(event)
    return History(report, incidents, sorted(reasons.values(), key=lambda reason: -len(reason.events)), losses)


def text_of(event: Event, name: str) -> str:
    value = event.details.get(name)
    return value if isinstance(value, str) else ""


def examples_in(event: Event) -> int:
    """For damaged bytes, an estimate. What a file without records would have held is unknown."""
    if event.kind == "not_records":
        return 0
    return max(1, whole_number(event.details.get("records_lost" if event.kind == "damaged_range" else "examples")))


def describe(event: Event) -> Tuple[str, str]:
    """The name of some lost data, and what is wrong with it."""
    name, first_line = text_of(event, "name") or text_of(event, "path"), event.message.partition("\n")[0]
    problem = kinds.gist(text_of(event, "error")) or first_line[len(name + ": ") * first_line.startswith(name + ": ") :]
    return name or "(no name)", problem


def _is_good_end(event: Event) -> bool:
    return event.kind == "run_ended" and event.details.get("outcome") == "finished"


def _action(event: Event, setback: Optional[Setback]) -> str:
    action = _ACTIONS.get(event.kind, "")
    if setback is None:
        return action
    lost = counted(setback.steps_lost, "step") if setback.steps_lost else "no step"
    return "{}; training went on from step {:,}, with {} lost".format(action, setback.to_step, lost)


def _reason_for(event: Event) -> Reason:
    error = text_of(event, "error") or event.message
    kind = kinds.KINDS.get(event.kind) or kinds.kind_of(error)
    if kind:
        return Reason(kind.code, kind.title, kind.remedy, [])
    # Errors that differ only in their numbers and their quotations are one reason.
    title = re.sub(r"'[^']*'|\"[^\"]*\"|-?\d[\d.]*", "_", kinds.gist(error))[:120]
    return Reason("other", title or "No reason was recorded", "", [])
