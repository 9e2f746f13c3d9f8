"""The history of a model directory, as text and as JSON."""

import json
import time
from typing import Any, Dict, Iterator, List, Tuple

from resilient_train._ledger import Event
from resilient_train._ledger.events import role_of
from resilient_train._report.history import Incident, RunHistory, describe, text_of
from resilient_train._report.tasks import Start, Task, step_of
from resilient_train._text import counted, printable

TASK_TITLES = ("Task", "Runs", "Interruptions", "Bad data", "Last step", "Outcome")

_LINES_OF_A_MESSAGE = 6
_STAGES = {
    "source": "failed as it was read",
    "function": "failed in a function of the input",
    "batch": "failed in its batch",
    "model": "failed in the model",
    "process": "ended the process",
}


def clock_time(secs: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(secs))


def duration(secs: float) -> str:
    if secs < 59.95:
        return "{:.1f} s".format(secs)
    minutes, secs = divmod(round(secs), 60)
    return "{} min {} s".format(minutes, secs) if minutes < 60 else "{:,} h {} min".format(*divmod(minutes, 60))


def headline(history: RunHistory) -> str:
    outcome = history.report.outcome if history.report.outcome in ("finished", "stopped") else "unfinished"
    at = "" if history.last_step is None else " at step {:,}".format(history.last_step)
    return outcome.capitalize() + at


def explanation(history: RunHistory) -> str:
    if history.report.outcome == "unfinished":
        return "The ledger records no end: the run is still going, or it was killed."
    return history.report.reason


def figures(history: RunHistory) -> List[Tuple[str, str]]:
    events, (share, spent) = history.report.events, history.goodput
    parts = ", ".join(
        "{} {}".format(name.replace("_", " "), duration(secs)) for name, secs in spent.items() if secs >= 0.05
    )
    return [
        ("Runs", "{:,}".format(history.runs)),
        ("Time in all", duration(events[-1].time - events[0].time)),
        ("Incidents", "{:,}".format(len(history.incidents))),
        ("Examples lost", "{:,}".format(history.examples_lost)),
        ("Steps lost", "{:,}".format(history.losses.steps)),
        ("Time lost", duration(history.losses.secs)),
        ("Goodput", "unknown" if share is None else "{:.1%}".format(share)),
        ("Not in steps", parts or "nothing"),
    ]


def circumstances(event: Event, names_task: bool = False) -> str:
    """Where a bad example failed, and how often."""
    stage, feature, step = text_of(event, "stage"), text_of(event, "feature"), step_of(event)
    notes = [_STAGES.get(stage, stage)] * bool(stage) + ["feature " + printable(feature, 100)] * bool(feature)
    notes += ["at step {:,}".format(step or 0)] * (event.kind == "bad_example" and step is not None)
    notes += ["in evaluation"] * (event.details.get("mode") == "eval") + ["on " + role_of(event)] * names_task
    notes += ["met {:,} times".format(event.times)] * (event.times > 1)
    return " [{}]".format(", ".join(notes)) if notes else ""


def start_text(start: Start) -> str:
    return start.text + " (the last of {:,})".format(start.times) * (start.times > 1)


def task_cells(task: Task) -> List[str]:
    """Under ``TASK_TITLES``."""
    step = "" if task.last_step is None else "{:,}".format(task.last_step)
    outcome = task.outcome + (": " + task.reason.partition("\n")[0] if task.outcome == "stopped" else "")
    return [task.role, *map("{:,}".format, (task.runs, task.interruptions, task.bad_data)), step, outcome]


def as_lines(history: RunHistory, limit: int) -> Iterator[str]:
    yield "{}: {}".format(history.report.model_dir, headline(history))
    yield from _indented(explanation(history))
    yield from ("  {:<14}{}".format(name, value) for name, value in figures(history))
    if len(history.tasks) > 1:
        yield ""
        for cells in [list(TASK_TITLES), *map(task_cells, history.tasks)]:
            yield printable("{:<14}{:>6}{:>15}{:>10}{:>11}  {}".format(*cells), 300)
    if history.starts:
        yield from ("", "Weights and input (times are UTC)")
        yield from ["  ... {:,} earlier; --max-listed shows them".format(len(history.starts) - limit)] * (
            len(history.starts) > limit
        )
        for start in history.starts[-limit:]:
            line = "  {}  {} ({}): {}".format(
                clock_time(start.event.time), start.what, role_of(start.event), start_text(start)
            )
            yield printable(line.replace("\n", " "), 600)
    if history.incidents:
        yield from ("", "Incidents (times are UTC)")
        if len(history.incidents) > 2 * limit:
            yield from (line for incident in history.incidents[:limit] for line in _incident_lines(incident))
            yield "  ... {:,} more; --max-listed shows them".format(len(history.incidents) - 2 * limit)
        rest = history.incidents[-limit:] if len(history.incidents) > 2 * limit else history.incidents
        yield from (line for incident in rest for line in _incident_lines(incident))
    for reason in history.reasons:
        yield from ("", "{} ({:,})".format(reason.title, len(reason.events)))
        for event in reason.events[:limit]:
            yield printable("  {}: {}{}".format(*describe(event), circumstances(event, len(history.tasks) > 1)), 600)
        yield from _more(len(reason.events) - limit)
        yield from ["  Remedy: " + reason.remedy] * bool(reason.remedy)
    files = history.by_file()
    if files:
        yield from ("", "By file")
        for path, reasons in files[:limit]:
            counts = "; ".join("{} ({:,})".format(*item) for item in reasons.most_common())
            yield "  {}: {}".format(printable(path, 300) or "(no file)", counts)
        yield from _more(len(files) - limit)


def as_json(history: RunHistory) -> Dict[str, Any]:
    report = history.report
    fields = {
        "model_dir": report.model_dir,
        "outcome": report.outcome,
        "reason": report.reason,
        "start_step": report.start_step,
        "last_step": history.last_step,
        "runs": history.runs,
        "steps_lost": history.losses.steps,
        "secs_lost": round(history.losses.secs, 3),
        "goodput": history.goodput.share,
        "secs_spent": {name: round(secs, 3) for name, secs in history.goodput.spent.items()},
        "examples_lost": history.examples_lost,
        "incidents": [
            dict(_event_as_json(event), step=step, action=action, steps_lost=setback.steps_lost if setback else None)
            for event, step, action, setback in history.incidents
        ],
        "tasks": [task._asdict() for task in history.tasks],
        "starts": [dict(_event_as_json(start.event), what=start.what, times=start.times) for start in history.starts],
        "by_reason": [
            {"kind": code, "title": title, "remedy": remedy, "events": list(map(_event_as_json, events))}
            for code, title, remedy, events in history.reasons
        ],
        "by_file": [{"path": path or None, "reasons": dict(reasons)} for path, reasons in history.by_file()],
    }
    return json.loads(json.dumps(fields), parse_constant=str)  # A detail may be NaN, which JSON lacks.


def _event_as_json(event: Event) -> Dict[str, Any]:
    return {name: getattr(event, name) for name in ("time", "kind", "message", "times", "writer", "details")}


def _incident_lines(incident: Incident) -> Iterator[str]:
    event = incident.event
    at = "" if incident.step is None else " at step {:,}".format(incident.step)
    kind = printable(event.kind.replace("_", " "), 60)
    yield "  {}  {}{} ({}){}".format(clock_time(event.time), kind, at, role_of(event), circumstances(event))
    yield from ("  " + line for line in _indented(event.message))
    yield from ["    -> {}.".format(incident.action)] * bool(incident.action)


def _indented(message: str) -> Iterator[str]:
    lines = [line for line in message.split("\n") if line.strip()]
    yield from ("  " + printable(line.replace("\t", " "), 600) for line in lines[:_LINES_OF_A_MESSAGE])
    if len(lines) > _LINES_OF_A_MESSAGE:
        yield "  ({} in --json and --html)".format(counted(len(lines) - _LINES_OF_A_MESSAGE, "more line"))


def _more(count: int) -> List[str]:
    return ["  ... and {:,} more; --max-listed shows them".format(count)] * (count > 0)
