"""Compares a finished soak with what was done to it. Each function yields its complaints."""

import math
from pathlib import Path
from typing import Any, Dict, Iterator, List, Tuple

import numpy as np
from plan import DEATHS, Fault, entries
from saboteur import JOURNAL
from shards import Damage

from resilient_train import Report
from resilient_train._tf import tf

#: For each kind of fault, the kind of the event that must tell of it and the diagnosis in that.
_EVENTS = {
    "kill": ("relaunch", "killed"),
    "crash": ("relaunch", "crash"),
    "hang": ("relaunch", "hang"),
    "torn_save": ("relaunch", None),
    "damaged_checkpoint": ("checkpoint_set_aside", None),
    "damaged_state": ("state_repaired", None),
    "nan": ("second_look", None),
    "failed_save": ("retry", "disk_full"),
    "failed_session": ("retry", "unavailable"),
    "preemption": ("preempted", None),
}


def variables(directory: Path) -> Dict[str, Any]:
    reader = tf.train.NewCheckpointReader(tf.train.latest_checkpoint(str(directory / "model")))
    return {name: np.asarray(reader.get_tensor(name)) for name in reader.get_variable_to_shape_map()}


def of_examples(seen: Any, damages: List[Damage], epochs: int) -> Iterator[str]:
    lost = {number for damage in damages for number in damage.lost}
    wrong = {number: int(count) for number, count in enumerate(seen) if count != (0 if number in lost else epochs)}
    if wrong:
        yield "Each good example should be trained on {} times, and no other. Wrong counts: {}".format(epochs, wrong)


def of_weights(found: Dict[str, Any], wanted: Dict[str, Any]) -> Iterator[str]:
    for name in sorted({*found, *wanted}):
        if name not in found or name not in wanted or found[name].tobytes() != wanted[name].tobytes():
            yield "{} is not what the fault-free run has.".format(name)


def of_damages(report: Report, damages: List[Damage]) -> Iterator[str]:
    wanted = {(damage.event_kind, damage.shard, damage.offset) for damage in damages}
    found = {(event.kind, *_place(event.details)) for event in (*report.damaged_ranges, *report.bad_examples)}
    for place in sorted(wanted ^ found):
        verdict = "is not in the ledger" if place in wanted else "is in the ledger, but was never made"
        yield "The {} in {} at byte {} {}.".format(*place, verdict)


def of_faults(report: Report, faults: List[Fault], directory: Path) -> Iterator[str]:
    """The events of a fault must come between it and the next one."""
    journal = entries(str(directory / JOURNAL))
    times = [entry["time"] for entry in journal if entry["what"] == "fired"]
    for fault in faults[len(times) :]:
        yield "{} never fired.".format(fault)
    for fault, start, end in zip(faults, times, times[1:] + [math.inf]):
        events = [event for event in report.events if start < event.time < end]
        (name,) = {entry.get("damaged") for entry in journal if start < entry["time"] < end} or {None}
        kind, diagnosis = _EVENTS[fault.kind]
        facts = [event.details for event in events if event.kind == kind]
        if not any(diagnosis in (None, each.get("diagnosis")) and name in (None, each.get("name")) for each in facts):
            yield "{} has no {} event in the ledger.".format(fault, kind)
        if sum(event.kind == "relaunch" for event in events) < (fault.kind in DEATHS) + fault.kills_again:
            yield "{} has too few relaunches in the ledger.".format(fault)
        if fault.kind == "hang" and not any("_fire" in event.details.get("stacks", "") for event in events):
            yield "{} has no stacks in the ledger.".format(fault)


def unplanned_relaunches(report: Report, faults: List[Fault]) -> int:
    """A crash of TensorFlow's own, or a step that a loaded machine has made into a hang. Neither fails the soak."""
    return len(report.of_kind("relaunch")) - sum((fault.kind in DEATHS) + fault.kills_again for fault in faults)


def _place(details: Dict[str, Any]) -> Tuple[str, int]:
    return Path(details.get("path") or "").name, details.get("start", details.get("offset", -1))
