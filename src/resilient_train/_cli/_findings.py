"""The result of a check, as text and as JSON."""

import argparse
from typing import Any, Dict, Iterator, List, Tuple

from resilient_train._check.findings import Finding, Group, Result
from resilient_train._cli import _terminal
from resilient_train._text import counted, printable

_BAR_WIDTH = 30
_FILES_NAMED = 10
_LISTED_AS_TEXT, _LISTED_AS_JSON = 10, 1000


def add_output_options(parser: Any) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--max-listed",
        type=_terminal.at_least_one,
        metavar="N",
        help="findings to name of each kind (default: {}, or {} in JSON)".format(_LISTED_AS_TEXT, _LISTED_AS_JSON),
    )


def max_listed(options: argparse.Namespace) -> int:
    return options.max_listed or (_LISTED_AS_JSON if options.json else _LISTED_AS_TEXT)


def show(result: Result, options: argparse.Namespace) -> None:
    if options.json:
        _terminal.show_json(**as_json(result))
    else:
        _terminal.show(as_lines(result))


def as_lines(result: Result) -> Iterator[str]:
    for subject in result.subjects:
        yield "{}: {}".format(subject.path, subject.summary)
        yield from ("  " + line for line in subject.facts.get("protection", []))
        yield from _histogram([(row["id"], row["name"], row["boxes"]) for row in subject.facts.get("classes", [])])
        yield from _histogram([("", row["name"], row["boxes"]) for row in subject.facts.get("class_names", [])])
        for source in subject.facts.get("labels", []):
            yield "  {} of each class in {}:".format(source["unit"].capitalize(), source["feature"])
            yield from _histogram([(row["id"], "", row["count"]) for row in source["classes"]], "(none)")
    yield from ("{}: not checked: {}".format(*each) for each in result.not_checked)
    for group in result.groups:
        yield ""
        yield "{} {} ({:,})".format("FAULT" if group.is_fault else "warning", group.kind.title, group.count)
        yield from ("  {}: {}".format(_place(finding), finding.message) for finding in group.listed)
        if group.count > len(group.listed):
            yield "  ... and {:,} more; --max-listed shows them".format(group.count - len(group.listed))
        yield "  Remedy: " + group.kind.remedy
    if len(result.faults_by_file) > 1:
        yield from ("", "Faults by file:")
        yield from (
            "  {:>7,}  {}".format(count, path) for path, count in result.faults_by_file.most_common(_FILES_NAMED)
        )
        if len(result.faults_by_file) > _FILES_NAMED:
            yield "  ... and " + counted(len(result.faults_by_file) - _FILES_NAMED, "more file")
    totals = [counted(result.faults, "fault") if result.faults else "No faults"]
    yield from ("", ", ".join(totals + [counted(result.warnings, "warning")] * bool(result.warnings)) + ".")


def as_json(result: Result) -> Dict[str, Any]:
    return {
        "faults": result.faults,
        "warnings": result.warnings,
        "checked": [
            dict(type=each.type, path=each.path, summary=each.summary, **each.facts) for each in result.subjects
        ],
        "not_checked": [{"path": path, "note": note} for path, note in result.not_checked],
        "groups": [_group_as_json(group) for group in result.groups],
    }


def _group_as_json(group: Group) -> Dict[str, Any]:
    return {
        "kind": group.kind.code,
        "severity": "fault" if group.is_fault else "warning",
        "title": group.kind.title,
        "remedy": group.kind.remedy,
        "count": group.count,
        "findings": [
            {"path": each.path, "offset": each.offset, "name": each.name, "message": each.message}
            for each in group.listed
        ],
    }


def _place(finding: Finding) -> str:
    has_offset = finding.offset is not None and finding.kind != "damaged_range"  # That one's message has the range.
    at = " at byte {:,}".format(finding.offset) if has_offset else ""
    return finding.path + at + (" ({})".format(printable(finding.name, 200)) if finding.name else "")


def _histogram(classes: List[Tuple[object, str, int]], for_none: str = "(no box)") -> Iterator[str]:
    """From the id, the name and the count of each class."""
    names = [printable(name, 40) for _, name, _ in classes]
    width, most = max(map(len, names), default=0), max((count for _, _, count in classes), default=0)
    for name, (key, _, count) in zip(names, classes):
        bar = "#" * -(-_BAR_WIDTH * count // most) if count else for_none
        yield "  {:>4}  {:<{}}  {:>9,}  {}".format(key, name, width, count, bar)
