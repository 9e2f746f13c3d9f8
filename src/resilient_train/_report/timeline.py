"""The global step over time, with the incidents and the time they cost, as SVG."""

import bisect
import itertools
from typing import Iterator, List, Sequence
from xml.etree.ElementTree import Element

from resilient_train._ledger import Event
from resilient_train._report.history import RunHistory
from resilient_train._report.markup import tag
from resilient_train._report.text import clock_time

_WIDTH, _HEIGHT = 1000, 290
_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 980, 44, 220
_INCIDENT_ROW, _DATA_ROW, _TIME_ROW = 18, 242, 276
#: The pause between two runs takes at most this share of the time spent running.
_PAUSE_SHARE = 0.04
_MARKER_WIDTH = 22


class _Axis:
    """From a time to a place, and back."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._times = [event.time for event in events]
        gaps = [
            (b.time - a.time, a.kind == "run_ended" and b.kind == "run_started") for a, b in zip(events, events[1:])
        ]
        longest_pause = _PAUSE_SHARE * sum(gap for gap, is_pause in gaps if not is_pause) or 1
        lengths = [0.0, *itertools.accumulate(min(gap, longest_pause) if is_pause else gap for gap, is_pause in gaps)]
        self._places = [_LEFT + (_RIGHT - _LEFT) * length / (lengths[-1] or 1) for length in lengths]

    def place(self, time: float) -> float:
        return round(_interpolate(self._times, self._places, time), 1)

    def time(self, place: float) -> float:
        return _interpolate(self._places, self._times, place)


def _interpolate(inputs: List[float], outputs: List[float], value: float) -> float:
    after = bisect.bisect_right(inputs, value)
    if after in (0, len(inputs)):
        return outputs[-1 if after else 0]
    share = (value - inputs[after - 1]) / (inputs[after] - inputs[after - 1])
    return outputs[after - 1] + share * (outputs[after] - outputs[after - 1])


def timeline(history: RunHistory) -> Element:
    axis = _Axis(history.report.events)
    lost = [(axis.place(start), axis.place(end)) for start, end in history.losses.spans]
    return tag(
        "svg",
        (tag("rect.lost", x=a, y=_TOP, width=round(max(b - a, 1), 1), height=_BOTTOM - _TOP) for a, b in lost),
        _steps(history, axis),
        _incidents(history, axis),
        _lost_data(history, axis),
        _times(axis),
        viewBox="0 0 {} {}".format(_WIDTH, _HEIGHT),
        role="img",
        aria_label="The global step over time. The tables below give the same events.",
    )


def _steps(history: RunHistory, axis: _Axis) -> Iterator[Element]:
    steps = [step for _, step in history.losses.track]
    low, high = min(steps, default=0), max(steps, default=0)

    def height(step: int) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (step - low) / (high - low or 1), 1)

    for step in sorted({low, (low + high) // 2, high}):
        yield tag("line.grid", x1=_LEFT, x2=_RIGHT, y1=height(step), y2=height(step))
        yield tag(
            "text", "{:,}".format(step) if steps else "no step", x=_LEFT - 14, y=height(step) + 4, text_anchor="end"
        )
    points = ("{},{}".format(axis.place(time), height(step)) for time, step in history.losses.track)
    yield tag("polyline.steps", points=" ".join(dict.fromkeys(points)))
    saves = {event.time for event in history.report.of_kind("checkpoint_saved")}
    places = {round(axis.place(time) / 6): (time, step) for time, step in history.losses.track if time in saves}
    for time, step in places.values():
        yield tag(
            "circle.saved", tag("title", "Saved step {:,}".format(step)), cx=axis.place(time), cy=height(step), r=3
        )


def _incidents(history: RunHistory, axis: _Axis) -> Iterator[Element]:
    """Incidents that would cover each other share the marker of the first."""
    taken = -float(_MARKER_WIDTH)
    for number, incident in enumerate(history.incidents, 1):
        x = axis.place(incident.event.time)
        if x - taken >= _MARKER_WIDTH:
            taken = x
            yield tag("line.incident", x1=x, x2=x, y1=_INCIDENT_ROW, y2=_BOTTOM)
            yield tag(
                "a",
                tag("title", incident.event.message.partition("\n")[0][:200]),
                tag("circle.incident", cx=x, cy=_INCIDENT_ROW, r=10),
                tag("text.number", str(number), x=x, y=_INCIDENT_ROW + 4, text_anchor="middle"),
                href="#incident-{}".format(number),
            )


def _lost_data(history: RunHistory, axis: _Axis) -> Iterator[Element]:
    places = {round(axis.place(event.time)) for reason in history.reasons for event in reason.events}
    if places:
        yield tag("text", "bad data", x=_LEFT - 14, y=_DATA_ROW + 4, text_anchor="end")
    yield from (tag("line.data", x1=x, x2=x, y1=_DATA_ROW - 7, y2=_DATA_ROW + 7) for x in sorted(places))


def _times(axis: _Axis) -> Iterator[Element]:
    for x, anchor in ((_LEFT, "start"), ((_LEFT + _RIGHT) // 2, "middle"), (_RIGHT, "end")):
        yield tag("text", clock_time(axis.time(x)), x=x, y=_TIME_ROW, text_anchor=anchor)
