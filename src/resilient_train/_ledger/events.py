"""The one event type, and its form on disk. ``docs/ledger.md`` describes the kinds."""

import hashlib
import json
import logging
import math
from typing import Any, Dict, Iterator, NamedTuple, Optional

from resilient_train._errors import ResilientTrainError
from resilient_train._files import FileSystem, join

FORMAT_VERSION = 1
DIRECTORY = "resilient"


class Event(NamedTuple):
    """One thing that happened. The log, the ledger, the report and ``Policy.on_event`` all get this."""

    kind: str
    message: str
    #: Seconds since the epoch.
    time: float
    #: The facts behind the message, as JSON values.
    details: Dict[str, Any]
    #: Set for a fault that can recur. It is derived from the content.
    key: Optional[str] = None
    #: How often the fault with this key was met. Only the events in a ``Report`` have more than 1.
    times: int = 1
    #: The name of the ledger file's writer: the time of its start, its role and a random part.
    writer: str = ""


class EventKind(NamedTuple):
    level: int = logging.WARNING
    #: Whether a healthy run has it too.
    is_routine: bool = False
    #: Whether it names data that was left out.
    loses_data: bool = False
    #: Whether training stands still after it.
    interrupts: bool = False
    #: What the harness did about it, for the report.
    action: str = ""


KINDS = {
    "run_started": EventKind(logging.DEBUG, is_routine=True),
    "checkpoint_saved": EventKind(logging.DEBUG, is_routine=True),
    "time_spent": EventKind(logging.DEBUG, is_routine=True),
    "evaluated": EventKind(logging.DEBUG, is_routine=True),
    "resumed": EventKind(logging.INFO, is_routine=True),
    "input_resumed": EventKind(logging.INFO, is_routine=True),
    "protection": EventKind(logging.INFO, is_routine=True),
    "weights": EventKind(logging.INFO, is_routine=True),
    "fine_tuned": EventKind(logging.INFO, is_routine=True),
    "run_ended": EventKind(logging.INFO, is_routine=True, action="Stopped the run"),
    "counts": EventKind(logging.DEBUG),
    "bad_example": EventKind(loses_data=True),
    "damaged_range": EventKind(loses_data=True),
    "not_records": EventKind(loses_data=True),
    "retry": EventKind(interrupts=True, action="Tried again"),
    "relaunch": EventKind(interrupts=True, action="Relaunched the process"),
    "rollback": EventKind(interrupts=True, action="Went back to the last finite checkpoint"),
    "preempted": EventKind(interrupts=True, action="Left at the signal"),
    "skipped_batch": EventKind(action="Left the batch out"),
    "checkpoint_set_aside": EventKind(action="Set the checkpoint aside"),
    "state_repaired": EventKind(action="Wrote the state file again"),
    "second_look": EventKind(action="Read it again, and lost nothing"),
    "stall": EventKind(action="Warned"),
    "warning": EventKind(action="Warned"),
}


def kind_of(event: Event) -> EventKind:
    """A kind from a later release counts as a fault."""
    return KINDS.get(event.kind, EventKind())


def role_of(event: Event) -> str:
    """A writer's name is its start, its role and a random part."""
    return event.writer.partition("-")[2].rpartition("-")[0] or event.writer


def content_key(*parts: bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.hexdigest()[:20]


def encode(event: Event) -> bytes:
    fields = {"v": FORMAT_VERSION, "time": event.time, "kind": event.kind, "message": event.message}
    if event.key:
        fields["key"] = event.key
    return json.dumps(dict(fields, details=event.details), default=str).encode("ascii") + b"\n"


def decode(line: bytes, writer: str = "") -> Optional[Event]:
    """The event on a line, or None if the line is torn or garbled."""
    try:
        fields = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or not isinstance(fields.get("v"), int):
        return None
    if fields["v"] > FORMAT_VERSION:
        raise ResilientTrainError(
            "The ledger of {} has format version {}, and this release reads up to {}. Upgrade resilient_train.".format(
                writer, fields["v"], FORMAT_VERSION
            )
        )
    kind, message, time, details, key = (fields.get(name) for name in ("kind", "message", "time", "details", "key"))
    if not (isinstance(kind, str) and isinstance(message, str) and isinstance(details, dict)):
        return None
    if not (isinstance(time, (int, float)) and 0 <= time < 1e11 and math.isfinite(time)):
        return None
    return Event(kind, message, time, details, key if isinstance(key, str) else None, writer=writer)


def read_events(fs: FileSystem, model_dir: str) -> Iterator[Event]:
    """The events of all writers, file by file. A garbled line before the last becomes a warning."""
    directory = join(model_dir, DIRECTORY)
    for name in fs.listdir(directory):
        if not (name.startswith("events-") and name.endswith(".jsonl")):
            continue
        writer = name[len("events-") :].partition(".")[0]
        lines = fs.read(join(directory, name)).split(b"\n")
        time = 0.0
        for number, line in enumerate(lines, 1):
            event = decode(line, writer)
            if event:
                time = event.time
                yield event
            elif line.strip() and number < len(lines):
                yield Event("warning", "{}: line {} is garbled, and left out.".format(name, number), time, {})
