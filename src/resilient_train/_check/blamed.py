"""Finds, in record files, the examples that a run's ledger blames."""

import os
import re
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

from resilient_train._check import reading
from resilient_train._check.findings import Finding, Result
from resilient_train._check.record_files import FileVerdict
from resilient_train._check.settings import Advance, Progress, Settings
from resilient_train._diagnosis.kinds import gist
from resilient_train._errors import ResilientTrainError, UsageError
from resilient_train._files import join
from resilient_train._ledger import Event, read_report
from resilient_train._ledger.events import DIRECTORY, content_key
from resilient_train._tfrecord import sniff
from resilient_train._tfrecord.example import example_name
from resilient_train._user_files import file_system, read_head

_IN_LEDGER = re.compile(r"(^|(?<=[/\\]))" + DIRECTORY + r"([/\\](events-[^/\\]*)?)?$")
_COPY_OF_A_RECORD = re.compile(r"quarantine/(\w+)\.example")


class Blame(NamedTuple):
    event: Event
    path: str
    offset: Optional[int]
    #: The ``content_key`` of the record. It is known if the quarantine had room for a copy.
    digest: Optional[str]


def model_dir_of(path: str) -> Optional[str]:
    """For a model directory with a ledger, the ledger's folder, or one of its files."""
    for model_dir in (path, _IN_LEDGER.sub("", path).rstrip("/\\") or os.curdir):
        if any(name.startswith("events-") for name in file_system(model_dir).listdir(join(model_dir, DIRECTORY))):
            return model_dir
    return None


def read_blames(model_dirs: Sequence[str]) -> List[Blame]:
    """Damaged bytes are among them, so that their files are named too."""
    try:
        reports = [read_report(file_system(model_dir), model_dir) for model_dir in model_dirs]
    except ResilientTrainError as error:
        raise UsageError(str(error)) from error
    return [_blame(event) for report in reports for event in report.of_kind("bad_example", "damaged_range")]


def record_files_in(blames: Sequence[Blame]) -> List[str]:
    """Those that are still where the run read them."""
    return [path for path in dict.fromkeys(blame.path for blame in blames) if _holds_records(path)]


def reject(
    blames: Sequence[Blame], verdicts: Dict[str, FileVerdict], settings: Settings, result: Result, progress: Progress
) -> List[Tuple[Event, str]]:
    """Adds the blamed records to ``verdicts`` and ``result``. Returns each event that is left over, and why."""
    examples = [blame for blame in blames if blame.event.kind == "bad_example"]
    single = [blame for blame in examples if blame.event.details.get("unit") != "batch"]
    found: Set[int] = set()
    for path, verdict in verdicts.items() if single else ():
        known = set(verdict.bad)
        with progress(path + " (blamed records)", verdict.stamp.size, "B") as advance:
            for offset, record, matches in _matches(single, path, verdict, settings, advance):
                found.update(map(id, matches))
                if offset not in known:
                    verdict.bad.append(offset)
                    why = gist(str(matches[0].event.details.get("error", "")))
                    result.add([Finding("blamed", path, why, offset, example_name(record))])
    left = [(blame.event, _why_left(blame, verdicts)) for blame in examples if id(blame) not in found]
    return [(event, why) for event, why in left if why]


def _matches(
    blames: Sequence[Blame], path: str, verdict: FileVerdict, settings: Settings, advance: Advance
) -> Iterator[Tuple[int, bytes, List[Blame]]]:
    """By content, wherever the record is now. Without a digest, by its place in a file that has not changed since."""
    by_digest: Dict[str, List[Blame]] = {}
    by_offset: Dict[Optional[int], List[Blame]] = {}
    for blame in blames:
        if blame.digest:
            by_digest.setdefault(blame.digest, []).append(blame)
        elif _is_same(blame.path, path) and verdict.stamp.mtime_ns <= blame.event.time * 1e9:
            by_offset.setdefault(blame.offset, []).append(blame)
    for piece in reading.pieces([path], settings):
        for offset, record in zip(*piece.batch) if piece.batch else ():
            matches = by_digest.get(content_key(record), []) + [
                blame
                for blame in by_offset.get(offset, ())
                if blame.event.details.get("example_name") in (None, example_name(record))
            ]
            if matches:
                yield offset, record, matches
        advance(piece.size)


def _why_left(blame: Blame, verdicts: Dict[str, FileVerdict]) -> str:
    """Empty for a record that has been corrected since, or whose file is not to be repaired."""
    if blame.event.details.get("unit") == "batch":
        return "a whole batch failed, and the run could not tell which example made it"
    if any(_is_same(blame.path, path) for path in verdicts):
        return "" if blame.digest else "its file has changed since, and the run kept no copy to know it by"
    if _holds_records(blame.path):
        return ""
    if blame.digest:
        return "it is in none of these files, and its own is not found from here. Name that one too"
    return "it is no record of a TFRecord file that can be found from here. Remove it where it comes from"


def _blame(event: Event) -> Blame:
    path, offset, copies = (event.details.get(name) for name in ("path", "offset", "quarantine"))
    names = [_COPY_OF_A_RECORD.fullmatch(str(name)) for name in (copies if isinstance(copies, list) else ())]
    digest = names[0].group(1) if len(names) == 1 and names[0] else None
    return Blame(event, path if isinstance(path, str) else "", offset if isinstance(offset, int) else None, digest)


def _is_same(first: str, second: str) -> bool:
    return "\0" not in first and os.path.realpath(first) == os.path.realpath(second)


def _holds_records(path: str) -> bool:
    """The first record may be the damaged one."""
    try:
        kind = sniff.identify(read_head(path))
    except (OSError, ValueError):
        return False
    return kind is sniff.RECORDS or sniff.recognise(read_head(path)) is None
