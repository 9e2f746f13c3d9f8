"""The history of a model directory as one HTML page, with no script and nothing to fetch."""

import base64
import itertools
from typing import Iterable, Iterator, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from resilient_train._ledger.events import role_of
from resilient_train._report import text
from resilient_train._report.history import Incident, Reason, RunHistory, describe
from resilient_train._report.markup import Content, tag
from resilient_train._report.style import STYLE
from resilient_train._report.thumbnails import Box, Thumbnail, thumbnails_of
from resilient_train._report.timeline import timeline
from resilient_train._text import printable

_MAX_ROWS = 2000
_MAX_CARDS = 120
_MAX_PICTURE_BYTES = 24 << 20
_LEGEND = "The global step over time (UTC). Dots are checkpoints, numbers are incidents, and shaded time was lost."
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(history: RunHistory) -> bytes:
    model_dir = history.report.model_dir or ""
    style = Element("style")
    style.text = STYLE
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", "{}: {}".format(text.headline(history), model_dir)),
        style,
    )
    outcome = text.headline(history).split()[0].lower()
    body = tag(
        "body",
        tag("p.path", model_dir),
        tag("h1." + outcome, text.headline(history)),
        tag("p.message", text.explanation(history)),
        tag("dl", (tag("div", tag("dt", name), tag("dd", value)) for name, value in text.figures(history))),
        tag("h2", "Timeline"),
        tag("div.scrolls", timeline(history)),
        tag("p.note", _LEGEND),
        _tasks(history),
        _starts(history),
        _incidents(history.incidents),
        _lost_data(history),
    )
    return b"<!DOCTYPE html>\n" + ElementTree.tostring(tag("html", head, body, lang="en"), "utf-8", "html")


def _table(titles: Sequence[str], rows: Iterable[Element], count: int) -> Iterator[Element]:
    head = tag("thead", tag("tr", (tag("th", title) for title in titles)))
    yield tag("div.scrolls", tag("table", head, tag("tbody", itertools.islice(rows, _MAX_ROWS))))
    if count > _MAX_ROWS:
        yield tag("p.note", "... and {:,} more, which --json lists.".format(count - _MAX_ROWS))


def _row(*cells: Content, **attributes: object) -> Element:
    return tag("tr", (tag("td", cell) for cell in cells), **attributes)


def _tasks(history: RunHistory) -> Iterator[Element]:
    if len(history.tasks) > 1:
        yield tag("h2", "Tasks")
        yield from _table(
            text.TASK_TITLES, (_row(*text.task_cells(task)) for task in history.tasks), len(history.tasks)
        )


def _starts(history: RunHistory) -> Iterator[Element]:
    if history.starts:
        yield tag("h2", "Weights and input")
        rows = (
            _row(
                tag("div.time", text.clock_time(start.event.time)),
                tag("div.time", role_of(start.event)),
                [tag("b", start.what.capitalize() + " "), tag("span", text.start_text(start))],
            )
            for start in history.starts
        )
        yield from _table(("Time", "Task", "Where it came from"), rows, len(history.starts))


def _incidents(incidents: Sequence[Incident]) -> Iterator[Element]:
    yield tag("h2", "Incidents")
    rows = (
        _row(
            tag("span.number", str(number)),
            [tag("div.time", text.clock_time(event.time)), tag("div.note", role_of(event))],
            "" if step is None else "{:,}".format(step),
            [tag("b", event.kind.replace("_", " ") + text.circumstances(event)), tag("div.message", event.message)],
            action,
            id="incident-{}".format(number),
        )
        for number, (event, step, action, _) in enumerate(incidents, 1)
    )
    titles = ("", "Time", "Step", "What happened", "What was done")
    yield from _table(titles, rows, len(incidents)) if incidents else [tag("p", "None.")]


def _lost_data(history: RunHistory) -> Iterator[Element]:
    yield tag("h2", "Bad data")
    files = history.by_file()
    if not files:
        yield tag("p", "None.")
        return
    rows = (
        _row(
            tag("span.path", path or "(no file)"),
            [tag("div", "{} ({:,})".format(*item)) for item in reasons.most_common()],
        )
        for path, reasons in files
    )
    yield from _table(("File", "Reasons"), rows, len(files))
    gallery = _Gallery(history)
    yield tag("div.reasons", map(gallery.section, history.reasons[:_MAX_ROWS]))


class _Gallery:
    """Gives each reason the same share of the pictures, and lists the other examples as text."""

    def __init__(self, history: RunHistory) -> None:
        self._model_dir = history.report.model_dir or ""
        self._names_tasks = len(history.tasks) > 1
        self._cards_per_reason = max(1, _MAX_CARDS // len(history.reasons))
        self._bytes_left = _MAX_PICTURE_BYTES

    def section(self, reason: Reason) -> Element:
        cards, rows = [], []
        for number, event in enumerate(reason.events):
            name, problem = describe(event)
            problem += text.circumstances(event, self._names_tasks)
            is_shown = number < self._cards_per_reason and reason.code != "too_many_pixels"
            pictures = list(self._pictures(thumbnails_of(self._model_dir, event))) if is_shown else []
            if pictures:
                cards.append(tag("figure", tag("div.frame", pictures), tag("figcaption", tag("b.path", name), problem)))
            else:
                rows.append((name, problem))
        return tag(
            "section.wide" if rows or len(cards) > 1 else "section",
            tag("h3", "{} ({:,})".format(reason.title, len(reason.events))),
            tag("p.note", reason.remedy),
            tag("div.cards", cards),
            _table(("Name", "Problem"), (_row(tag("span.path", a), b) for a, b in rows), len(rows)) if rows else (),
        )

    def _pictures(self, thumbnails: Iterable[Thumbnail]) -> Iterator[Element]:
        for media_type, data, boxes in thumbnails:
            if len(data) <= self._bytes_left:
                self._bytes_left -= len(data)
                source = "data:{};base64,{}".format(media_type, base64.b64encode(data).decode())
                yield tag("div.picture", tag("img", src=source, alt="The browser cannot show it"), map(_box, boxes))


def _box(box: Box) -> Element:
    sides = (box.left, box.top, box.right - box.left, box.bottom - box.top)
    place = "left:{:.1%};top:{:.1%};width:{:.1%};height:{:.1%}".format(*sides)
    label = [tag("span", printable(box.label, 40))] if box.label else []
    return tag("div.box" if box.is_valid else "div.box.bad", label, style=place)
