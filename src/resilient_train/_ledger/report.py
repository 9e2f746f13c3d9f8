"""Sums events up. A live run and ``load_report`` go through the same code, so they agree."""

from typing import Any, Dict, Iterable, List, NamedTuple, Optional, Tuple

from resilient_train._errors import ResilientTrainError
from resilient_train._files import FileSystem, join
from resilient_train._ledger.events import DIRECTORY, Event, kind_of, read_events, role_of
from resilient_train._roles import Role
from resilient_train._text import counted, printable

_NAMES_IN_SUMMARY = 3


def whole_number(value: Any, default: int = 0) -> int:
    """A detail that should be a count. The ledger is a text file, so it may have been edited."""
    return value if isinstance(value, int) and not isinstance(value, bool) and abs(value) < 1 << 63 else default


class Report(NamedTuple):
    """What happened in a run. ``str(report)`` is the summary that the run logged."""

    model_dir: Optional[str] = None
    #: "finished", "stopped", or "unfinished" for a run that is going on or was killed.
    outcome: str = "unfinished"
    #: Why it ended.
    reason: str = ""
    start_step: Optional[int] = None
    final_step: Optional[int] = None
    #: Every event in order. A fault that recurred is there once, with its ``times``.
    events: Tuple[Event, ...] = ()
    #: What was seen of the error that stopped it, in sentences.
    observed: Tuple[str, ...] = ()

    @property
    def steps_run(self) -> int:
        """How far the global step advanced. Steps that were repeated after a recovery count once."""
        return 0 if self.start_step is None or self.final_step is None else max(0, self.final_step - self.start_step)

    @property
    def bad_examples(self) -> Tuple[Event, ...]:
        """The examples and batches that failed in the pipeline's own functions."""
        return self.of_kind("bad_example")

    @property
    def damaged_ranges(self) -> Tuple[Event, ...]:
        return self.of_kind("damaged_range")

    @property
    def unreadable_files(self) -> Tuple[Event, ...]:
        """The files that are no TFRecord files."""
        return self.of_kind("not_records")

    @property
    def retries(self) -> Tuple[Event, ...]:
        return self.of_kind("retry")

    @property
    def checkpoints_set_aside(self) -> Tuple[Event, ...]:
        return self.of_kind("checkpoint_set_aside")

    @property
    def fault_count(self) -> int:
        """The events that a healthy run does not have."""
        return sum(not kind_of(event).is_routine for event in self.events)

    def of_kind(self, *kinds: str) -> Tuple[Event, ...]:
        return tuple(event for event in self.events if event.kind in kinds)

    def ended(self, facts: Dict[str, Any]) -> "Report":
        """This report, with the details of a ``run_ended`` event."""
        start, final = (whole_number(facts.get(name), -1) for name in ("start_step", "final_step"))
        observed = facts.get("observed")
        return self._replace(
            outcome=str(facts.get("outcome")),
            reason=str(facts.get("reason", "")),
            start_step=start if self.start_step is None and start >= 0 else self.start_step,
            final_step=final if final >= 0 else self.final_step,
            observed=tuple(map(str, observed)) if isinstance(observed, (list, tuple)) else (),
        )

    def summary(self, has_whole_reason: bool = False) -> str:
        where = (
            ""
            if self.final_step is None
            else " at step {:,} ({} run)".format(self.final_step, counted(self.steps_run, "step"))
        )
        reason = self.reason if has_whole_reason else printable(self.reason.partition("\n")[0], 400)
        faults = self._fault_lines()
        head = "{}{}{}".format(printable(self.outcome).capitalize(), where, ": " + reason if reason else ".")
        head = "\n  ".join([head, *self.observed])
        if not faults:
            return head.rstrip(".") + ". No faults." if self.outcome == "finished" else head
        if self.model_dir:
            faults.append("Details: " + printable(join(self.model_dir, DIRECTORY)))
        return "\n  ".join([head] + faults)

    def _fault_lines(self) -> List[str]:
        batches = [event for event in self.bad_examples if event.details.get("unit") == "batch"]
        examples = [event for event in self.bad_examples if event.details.get("unit") != "batch"]
        lost = sum(whole_number(event.details.get("records_lost")) for event in self.damaged_ranges)
        rows = (
            (self.damaged_ranges, "damaged range", "", " skipped, about " + counted(lost, "record")),
            (examples, "bad example", "", " skipped"),
            (batches, "whole batch", "whole batches", " skipped, since the failing function works per batch"),
            (self.unreadable_files, "file", "", " not read, being no TFRecord"),
            (self.of_kind("second_look"), "fault", "", " gone on a second look"),
            (self.retries, "retry", "retries", ""),
            (self.checkpoints_set_aside, "checkpoint", "", " set aside"),
            (self.of_kind("state_repaired"), "repair", "", " of the checkpoint state file"),
            (self.of_kind("rollback"), "rollback", "", ""),
            (self.of_kind("skipped_batch"), "batch", "batches", " skipped for making the model non-finite"),
            (self.of_kind("relaunch"), "relaunch", "relaunches", ""),
            (self.of_kind("warning", "stall"), "warning", "", ""),
        )
        lines = []
        for events, noun, plural, rest in rows:
            if events:
                in_eval = sum(event.details.get("mode") == "eval" for event in events)
                rest += " ({:,} in evaluation)".format(in_eval) if in_eval else ""
                names = [printable(str(event.details["name"]), 100) for event in events if event.details.get("name")]
                names = list(dict.fromkeys(names))
                shown = names[:_NAMES_IN_SUMMARY] + ["..."] * (len(names) > _NAMES_IN_SUMMARY)
                lines.append(counted(len(events), noun, plural) + rest + (": " + ", ".join(shown) if shown else ""))
        return lines

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return "<Report {}, {}, {}>".format(
            self.outcome, counted(self.steps_run, "step"), counted(len(self.events), "event")
        )


class ReportBuilder:
    def __init__(self) -> None:
        self.events: List[Event] = []
        self._by_key: Dict[str, int] = {}

    def find(self, key: str) -> Optional[Event]:
        return self.events[self._by_key[key]] if key in self._by_key else None

    def repeat(self, key: str, times: int) -> None:
        known = self.find(key)
        if known:
            self.events[self._by_key[key]] = known._replace(times=known.times + times)

    def add(self, event: Event) -> None:
        if event.kind == "counts":
            repeats = event.details.get("repeats")
            for key, times in repeats.items() if isinstance(repeats, dict) else ():
                self.repeat(key, max(0, whole_number(times)))
        elif event.key and event.key in self._by_key:
            self.repeat(event.key, 1)
        else:
            if event.key:
                self._by_key[event.key] = len(self.events)
            self.events.append(event)

    def build(self, model_dir: Optional[str]) -> Report:
        report = Report(model_dir, events=tuple(self.events))
        roles = {role_of(event): Role.parse(role_of(event)) for event in self.events if event.kind == "run_started"}
        has_chief = any(role.is_chief for role in roles.values())
        stopped_by = ""
        for event in self.events:
            step, role = whole_number(event.details.get("step"), -1), role_of(event)
            is_led = has_chief and role in roles and not roles[role].is_chief
            if event.kind == "run_started" and (not is_led or role == stopped_by):
                report, stopped_by = report._replace(outcome="unfinished", reason="", observed=()), ""
            elif event.kind == "run_ended":
                has_stopped = event.details.get("outcome") == "stopped"
                # The first task to stop has the cause. That a worker has finished says nothing of the chief.
                if has_stopped and stopped_by and role in roles:
                    continue
                if has_stopped or not is_led:
                    report, stopped_by = report.ended(event.details), role if has_stopped else ""
            elif event.kind in ("resumed", "checkpoint_saved") and step >= 0:
                start = step if report.start_step is None else report.start_step
                report = report._replace(start_step=start, final_step=step)
        return report


def read_report(fs: FileSystem, model_dir: str) -> Report:
    """Merges the ledgers of all runs in a directory. The outcome is that of the last."""
    return merged(sorted(read_events(fs, model_dir), key=lambda event: event.time), model_dir)


def merged(events: Iterable[Event], model_dir: str) -> Report:
    """``events`` are those of a directory, in the order of time."""
    builder = ReportBuilder()
    for event in events:
        builder.add(event)
    if not builder.events:
        raise ResilientTrainError(
            "{} holds no ledger. Give the model directory of a protected run: it has a folder named {}.".format(
                printable(model_dir), DIRECTORY
            )
        )
    return builder.build(model_dir)
