"""Sorts a directory's events into incidents and lost data, and works out the steps and the time that they cost."""

import collections
import os
import re
from typing import Any, Callable, Counter, Dict, List, NamedTuple, Optional, Sequence, Tuple

from resilient_train._diagnosis import kinds
from resilient_train._errors import ResilientTrainError, UsageError
from resilient_train._ledger import Event, Report
from resilient_train._ledger.events import DIRECTORY, KINDS, kind_of, read_events
from resilient_train._ledger.report import merged, whole_number
from resilient_train._report.goodput import Goodput, goodput_of
from resilient_train._report.tasks import Start, Task, starts_of, step_of, tasks_of
from resilient_train._text import counted
from resilient_train._user_files import file_system

#: Seconds since the epoch, from and to.
Span = Tuple[float, float]

#: The kind of finding for an example whose error is not known, by where it failed.
_STAGE_KINDS = {"batch": "unbatchable", "process": "crash"}
_MAX_WAIT_SECS = 1e7


class Setback(NamedTuple):
    """From an interruption to where training went on."""

    #: The places, among the events, of the interruptions that it answers.
    causes: Tuple[int, ...]
    from_step: int
    to_step: int
    time: float

    @property
    def steps_lost(self) -> int:
        return max(0, self.from_step - self.to_step)


class Losses(NamedTuple):
    setbacks: List[Setback]
    #: The time that went into waiting, restarting and steps that were thrown away. The spans do not overlap.
    spans: List[Span]
    #: Times and steps: where training is known to have been.
    track: List[Tuple[float, int]]
    #: The part of the spans that went into waiting and restarting.
    restart_secs: float = 0.0

    @property
    def steps(self) -> int:
        return sum(setback.steps_lost for setback in self.setbacks)

    @property
    def secs(self) -> float:
        return sum(end - start for start, end in self.spans)


def count_losses(events: Sequence[Event]) -> Losses:
    """``events`` are in the order of time. All workers share one step, so what several report counts once."""
    counter = _Counter()
    for place, event in enumerate(events):
        counter.add(place, event)
    spans = [(start, min(end, events[-1].time)) for start, end in counter.spans]  # A wait may have been cut short.
    restart_secs = sum(end - start for start, end in _joined(spans))
    return Losses(counter.setbacks, _joined(spans + counter.repeated), counter.track, restart_secs)


class _Counter:
    def __init__(self) -> None:
        self.setbacks: List[Setback] = []
        self.spans: List[Span] = []
        #: The time of the steps that were thrown away.
        self.repeated: List[Span] = []
        self.track: List[Tuple[float, int]] = []
        self._open: Dict[int, Event] = {}
        self._reached_at: Dict[int, float] = {}
        #: For each writer that trains, whether it has resumed since the step last fell.
        self._is_current: Dict[str, bool] = {}

    def add(self, place: int, event: Event) -> None:
        step = step_of(event)
        if event.kind in ("retry", "relaunch"):
            self.spans.append((event.time, event.time + _seconds(event.details.get("wait_secs"))))
        if kind_of(event).interrupts and (event.kind != "retry" or step is not None):
            self._open[place] = event
        if event.kind == "resumed" and step is not None:
            self._resume(event, step)
        elif step is not None and _is_of_training(event) and self._is_current.get(event.writer, True):
            if not self.track or step > self.track[-1][1] or (step == self.track[-1][1] and place in self._open):
                self.track.append((event.time, step))
        if event.kind == "checkpoint_saved" and step is not None:
            self._reached_at[step] = event.time
            self._close(lambda cause: cause.writer == event.writer and cause.kind == "retry")  # It passed in place.
        elif event.kind == "run_ended":  # How long it then takes someone to start again is not the run's loss.
            self.spans += [(cause.time, event.time) for cause in self._open.values() if _gave_up(event, cause)]
            self._close(lambda cause: cause.writer == event.writer and cause.kind != "preempted")

    def _resume(self, event: Event, step: int) -> None:
        causes = self._close(lambda cause: cause.kind != "retry" or not self._is_other_worker(cause, event))
        last_time, reached = self.track[-1] if self.track else (event.time, step)
        self.spans += [(cause.time, event.time) for cause in causes.values()]
        if step < reached:
            self.repeated.append((self._reached_at.get(step) or self._time_of(step), last_time))
            self._is_current = dict.fromkeys(self._is_current, False)
        if causes or step < reached:
            self.setbacks.append(Setback(tuple(causes), reached, step, event.time))
        self._is_current[event.writer] = True
        self._reached_at[step] = event.time
        self.track.append((event.time, step))

    def _time_of(self, step: int) -> float:
        """For a step with no event of its own, as that of a recovery checkpoint: between its neighbours."""
        for (start, before), (end, after) in reversed(list(zip(self.track, self.track[1:]))):
            if before <= step < after:
                return start + (end - start) * (step - before) / (after - before)
        return self.track[-1][0]

    def _is_other_worker(self, cause: Event, resumed: Event) -> bool:
        """A writer that resumes for the first time may be a relaunch, which answers the retries before it too."""
        return cause.writer != resumed.writer and resumed.writer in self._is_current

    def _close(self, is_over: Callable[[Event], bool]) -> Dict[int, Event]:
        return {place: self._open.pop(place) for place, cause in list(self._open.items()) if is_over(cause)}


def _is_of_training(event: Event) -> bool:
    return event.kind not in ("evaluated", "weights") and event.details.get("mode") != "eval"


def _gave_up(end: Event, cause: Event) -> bool:
    return end.details.get("outcome") == "stopped" and cause.writer == end.writer


def _seconds(value: Any) -> float:
    return float(value) if isinstance(value, (int, float)) and 0 <= value <= _MAX_WAIT_SECS else 0.0


def _joined(spans: List[Span]) -> List[Span]:
    joined: List[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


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


class RunHistory(NamedTuple):
    report: Report
    incidents: List[Incident]
    reasons: List[Reason]
    losses: Losses
    tasks: List[Task]
    starts: List[Start]

    @property
    def runs(self) -> int:
        return len(self.report.of_kind("run_started"))

    @property
    def goodput(self) -> Goodput:
        return goodput_of(self.report.events, self.losses.secs, self.losses.restart_secs)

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


def read_history(model_dir: str) -> RunHistory:
    """Raises ``UsageError`` for a directory without a ledger that can be read."""
    fs = file_system(model_dir)
    parent, name = os.path.split(model_dir.rstrip("/\\"))
    if name == DIRECTORY and any(entry.startswith("events-") for entry in fs.listdir(model_dir)):
        model_dir = parent or os.curdir
    try:
        written = sorted(read_events(fs, model_dir), key=lambda event: event.time)
        report = merged(written, model_dir)
    except ResilientTrainError as error:
        raise UsageError(str(error)) from error
    losses = count_losses(report.events)
    setbacks = {setback.causes[-1]: setback for setback in losses.setbacks if setback.causes}
    incidents = [
        Incident(event, step_of(event), _action(event, setbacks.get(place)), setbacks.get(place))
        for place, event in enumerate(report.events)
        if (kind_of(event).action and not _is_good_end(event)) or event.kind not in KINDS
    ]
    reasons: Dict[Tuple[str, str], Reason] = {}
    for event in (event for event in report.events if kind_of(event).loses_data):
        reason = reason_for(event)
        reasons.setdefault((reason.code, reason.title), reason).events.append(event)
    ranked = sorted(reasons.values(), key=lambda reason: -len(reason.events))
    return RunHistory(report, incidents, ranked, losses, tasks_of(written), starts_of(report.events))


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
    action = kind_of(event).action
    if setback is None:
        return action
    lost = counted(setback.steps_lost, "step") if setback.steps_lost else "no step"
    return "{}; training went on from step {:,}, with {} lost".format(action, setback.to_step, lost)


def reason_for(event: Event) -> Reason:
    error, stage = text_of(event, "error") or event.message, text_of(event, "stage")
    kind = kinds.KINDS.get(event.kind) or kinds.kind_of(error) or kinds.KINDS.get(_STAGE_KINDS.get(stage, ""))
    if kind:
        return Reason(kind.code, kind.title, kind.remedy, [])
    # Errors that differ only in their numbers and their quotations are one reason.
    title = " ".join(re.findall(r"\b[A-Za-z]{2,}\b", re.sub(r"'[^']*'|\"[^\"]*\"|\(at \S+\)", " ", kinds.gist(error))))
    title = title[:100] + "..." * (len(title) > 100)
    return Reason("other", title or "No reason was recorded", "", [])
