"""The one event type, and its form on disk. ``docs/ledger.md`` describes the kinds."""

import hashlib
import json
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
