"""What each task or rank did, and where each start took its weights and its place in the input from."""

import collections
import re
from typing import Dict, Iterable, List, NamedTuple, Optional

from resilient_train._ledger import Event
from resilient_train._ledger.events import kind_of, role_of
from resilient_train._ledger.report import whole_number
from resilient_train._text import counted

_STEP_DETAILS = ("step", "from_step", "final_step")
_ORIGINS = {"resumed": "resumed", "warm_started": "warm-started", "initialised": "freshly initialised"}


class Task(NamedTuple):
    role: str
    runs: int
    #: Of its last run: "finished", "stopped" or "unfinished".
    outcome: str
    reason: str
    last_step: Optional[int]
    #: The distinct bad examples and damaged ranges that it met, whether or not another task met them first.
    bad_data: int
    interruptions: int


class Start(NamedTuple):
    """A session's weights, or its input. Of like starts that follow each other, as of evaluations, it is the last."""

    event: Event
    #: "weights" or "input".
    what: str
    text: str
    times: int = 1


def step_of(event: Event) -> Optional[int]:
    return next((step for step in (whole_number(event.details.get(n), -1) for n in _STEP_DETAILS) if step >= 0), None)


def tasks_of(events: Iterable[Event]) -> List[Task]:
    """``events`` are as they were written, in the order of time. The chief comes first."""
    by_role: Dict[str, List[Event]] = collections.defaultdict(list)
    for event in events:
        by_role[role_of(event)].append(event)
    tasks = [_task(role, own) for role, own in by_role.items() if any(event.kind == "run_started" for event in own)]
    return sorted(tasks, key=lambda task: re.sub(r"\d+", lambda number: number.group().zfill(9), task.role))


def _task(role: str, events: List[Event]) -> Task:
    last = [event for event in events if event.kind in ("run_started", "run_ended")][-1].details
    steps = [step_of(event) for event in events if step_of(event) is not None and event.kind != "weights"]
    return Task(
        role,
        sum(event.kind == "run_started" for event in events),
        str(last.get("outcome", "unfinished")),
        str(last.get("reason", "")),
        steps[-1] if steps else None,
        len({event.key or event.message for event in events if kind_of(event).loses_data}),
        sum(kind_of(event).interrupts for event in events),
    )


def starts_of(events: Iterable[Event]) -> List[Start]:
    starts: List[Start] = []
    last_evaluation: Dict[str, int] = {}
    for event in events:
        if event.kind == "input_resumed":
            starts.append(Start(event, "input", _input(event)))
        elif event.kind in ("weights", "fine_tuned"):
            start = Start(event, "weights", _weights(event))
            if event.details.get("mode") == "eval" and event.details.get("origin") == "resumed":
                at = last_evaluation.setdefault(role_of(event), len(starts))
                if at < len(starts):
                    starts[at] = start._replace(times=starts[at].times + 1)
                    continue
            starts.append(start)
    return sorted(starts, key=lambda start: start.event.time)


def _weights(event: Event) -> str:
    origin = "warm_started" if event.kind == "fine_tuned" else str(event.details.get("origin"))
    checkpoint, share = event.details.get("checkpoint"), event.details.get("share")
    text = _ORIGINS.get(origin, origin) + (" from {}".format(checkpoint) if checkpoint else "")
    if origin == "warm_started" and isinstance(share, (int, float)) and 0 <= share <= 1:
        text += " ({:.0%} of the weights)".format(share)
    return text + " for evaluation" * (event.details.get("mode") == "eval")


def _input(event: Event) -> str:
    examples, batches = (whole_number(event.details.get(name)) for name in ("examples", "batches"))
    if event.details.get("how") == "left_out":
        text = "left out the {} already trained on".format(counted(examples, "example"))
    else:
        text = "took {} again, without training".format(counted(batches, "batch", "batches"))
    return text if event.details.get("exact") else "{}; not exact: {}".format(text, event.message)
