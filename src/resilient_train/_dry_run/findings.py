"""Turns what a dry run has recorded into the findings of a check."""

import collections
from typing import Iterator, Sequence

from resilient_train._check.findings import Finding, Result, Subject
from resilient_train._diagnosis.kinds import KINDS
from resilient_train._dry_run.state import State
from resilient_train._ledger import Event
from resilient_train._ledger.events import kind_of
from resilient_train._report.history import describe, reason_for, text_of
from resilient_train._text import counted

_HARMLESS = {"second_look": "flaky_read", "retry": "flaky_read", "warning": "run_warning"}


def result_of(script: str, state: State, events: Sequence[Event], max_listed: int) -> Result:
    result = Result(max_listed)
    if state.trainer:
        summary = "the training input of {}, {} read".format(state.trainer, counted(state.batches, "batch", "batches"))
        facts = {"batches": state.batches, "protection": list(state.protection)}
        result.subjects.append(Subject("dry_run", script, summary, facts))
    result.add(collections.OrderedDict.fromkeys(found for event in events for found in _of_event(script, event)))
    result.add(Finding(kind, script, message, name=place or None) for kind, place, message in state.findings)
    return result


def _of_event(script: str, event: Event) -> Iterator[Finding]:
    path, offset = text_of(event, "path"), event.details.get("offset")
    if event.kind in _HARMLESS:
        yield Finding(_HARMLESS[event.kind], path or script, event.message.replace("\n", " "))
    elif kind_of(event).loses_data:
        code, (name, problem) = reason_for(event).code, describe(event)
        kind = code if code in KINDS else "fails_in_pipeline"
        if event.kind != "bad_example":
            yield Finding(kind, path, problem, event.details.get("start"))
        elif isinstance(offset, int):
            yield Finding(kind, path, problem, offset, text_of(event, "example_name") or None)
        else:
            is_batch = event.details.get("unit") == "batch"
            problem = "one or more of this batch: " * is_batch + problem
            yield Finding(kind, path or script, problem, name=None if name == path else name)
