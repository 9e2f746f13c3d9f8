"""Works out the steps and the time that faults have cost."""

from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence, Tuple

from resilient_train._ledger import Event
from resilient_train._ledger.report import whole_number

#: Seconds since the epoch, from and to.
Span = Tuple[float, float]

_INTERRUPTIONS = ("retry", "relaunch", "rollback", "preempted")
_STEP_DETAILS = ("step", "from_step", "final_step")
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

    @property
    def steps(self) -> int:
        return sum(setback.steps_lost for setback in self.setbacks)

    @property
    def secs(self) -> float:
        return sum(end - start for start, end in self.spans)


def step_of(event: Event) -> Optional[int]:
    return next((step for step in (whole_number(event.details.get(n), -1) for n in _STEP_DETAILS) if step >= 0), None)


def count_losses(events: Sequence[Event]) -> Losses:
    """``events`` are in the order of time. All workers share one step, so what several report counts once."""
    counter = _Counter()
    for place, event in enumerate(events):
        counter.add(place, event)
    spans = [(start, min(end, events[-1].time)) for start, end in counter.spans]  # A wait may have been cut short.
    return Losses(counter.setbacks, _merged(spans), counter.track)


class _Counter:
    def __init__(self) -> None:
        self.setbacks: List[Setback] = []
        self.spans: List[Span] = []
        self.track: List[Tuple[float, int]] = []
        self._open: Dict[int, Event] = {}
        self._reached_at: Dict[int, float] = {}
        #: For each writer that trains, whether it has resumed since the step last fell.
        self._is_current: Dict[str, bool] = {}

    def add(self, place: int, event: Event) -> None:
        step = step_of(event)
        if event.kind in ("retry", "relaunch"):
            self.spans.append((event.time, event.time + _seconds(event.details.get("wait_secs"))))
        if event.kind in _INTERRUPTIONS and (event.kind != "retry" or step is not None):
            self._open[place] = event
        if event.kind == "resumed" and step is not None:
            self._resume(event, step)
        elif step is not None and event.kind != "evaluated" and self._is_current.get(event.writer, True):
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
            self.spans.append((self._reached_at.get(step, last_time), last_time))
            self._is_current = dict.fromkeys(self._is_current, False)
        if causes or step < reached:
            self.setbacks.append(Setback(tuple(causes), reached, step, event.time))
        self._is_current[event.writer] = True
        self._reached_at[step] = event.time
        self.track.append((event.time, step))

    def _is_other_worker(self, cause: Event, resumed: Event) -> bool:
        """A writer that resumes for the first time may be a relaunch, which answers the retries before it too."""
        return cause.writer != resumed.writer and resumed.writer in self._is_current

    def _close(self, is_over: Callable[[Event], bool]) -> Dict[int, Event]:
        return {place: self._open.pop(place) for place, cause in list(self._open.items()) if is_over(cause)}


def _gave_up(end: Event, cause: Event) -> bool:
    return end.details.get("outcome") == "stopped" and cause.writer == end.writer


def _seconds(value: Any) -> float:
    return float(value) if isinstance(value, (int, float)) and 0 <= value <= _MAX_WAIT_SECS else 0.0


def _merged(spans: List[Span]) -> List[Span]:
    merged: List[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
