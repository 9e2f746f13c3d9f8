"""The time that a run would have taken without its faults, as a share of the time that it took."""

from typing import Any, Dict, NamedTuple, Sequence

from resilient_train._ledger import Event


class Goodput(NamedTuple):
    #: None without a duration.
    share: Any
    #: Seconds, by what they went into.
    spent: Dict[str, float]


def goodput_of(events: Sequence[Event], lost_secs: float, restart_secs: float) -> Goodput:
    """``restart_secs`` are the part of ``lost_secs`` in which no step was made."""

    def total(name: str) -> float:
        values = (event.details.get(name) for event in events if event.details.get("ended", True))
        return sum(value for value in values if isinstance(value, (int, float)) and 0 <= value < 1e9)

    searches, hangs = total("searching_secs"), total("stalled_secs")
    spent = {
        "start_up": restart_secs,
        "steps_done_again": max(0.0, lost_secs - restart_secs - hangs),
        "saves": total("saving_secs"),
        "searches": searches,
        "hangs": hangs,
    }
    running = _running_secs(events)
    lost = sum(spent.values()) - spent["saves"]  # A run without faults saves too.
    return Goodput(max(0.0, 1 - lost / running) if running else None, spent)


def _running_secs(events: Sequence[Event]) -> float:
    """Without the time between a stop and the next start by hand or by a scheduler."""
    secs, is_running = 0.0, False
    for before, event in zip(events, events[1:]):
        is_running = before.details.get("outcome") != "stopped" and (is_running or before.kind != "run_ended")
        is_new_start = event.kind == "run_started" and before.kind not in ("relaunch", "run_ended", "evaluated")
        secs += event.time - before.time if (is_running or event.kind == "relaunch") and not is_new_start else 0.0
    return secs
