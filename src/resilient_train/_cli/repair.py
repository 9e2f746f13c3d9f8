"""``resilient-train repair``."""

import argparse
import signal
import sys
from typing import List

from resilient_train._check import repair, targets
from resilient_train._check.checker import Checker
from resilient_train._check.settings import Progress
from resilient_train._cli import _findings, _terminal
from resilient_train._errors import CheckpointError, UsageError
from resilient_train._text import counted, printable

_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if all was done, 1 if something could not be repaired, 2 on misuse."
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="record files, globs or name@N; a pipeline.config; a model directory")
    add("-o", "--output", metavar="DIR", help="where the copies of record files go, under the same names")
    add("--dry-run", action="store_true", help="say what would be done, and change nothing")
    add("--overwrite", action="store_true", help="replace other files in DIR; an input is never replaced")
    add(
        "--compression",
        choices=("none", "gzip", "zlib"),
        help="of the copies (default: none, unless the name ends in .gz)",
    )
    _terminal.add_check_options(parser)


@_terminal.command
def main(options: argparse.Namespace) -> int:
    found = targets.resolve(options.paths)
    model_dirs = [target for target in found if target.type == "model_dir"]
    wanted = [target for target in found if target.type in ("records", "config")]
    if not (wanted or model_dirs):
        raise UsageError("Only record files and model directories can be repaired, and these paths are neither.")
    if not wanted and options.output:
        raise UsageError("A model directory is mended in place, and nothing in it is deleted. Leave -o out.")
    if not (model_dirs or options.output):
        raise UsageError("Record files are never changed. Say where their copies go, with -o DIR.")
    if not options.output:
        _terminal.show("{}: left alone; -o DIR writes copies of records.".format(each.name) for each in wanted)
        return _mend(model_dirs, options.dry_run)
    _terminal.show("{}: left alone; a model directory is mended without -o.".format(each.name) for each in model_dirs)
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # Removes the partial file.
    try:
        with _terminal.working() as progress:
            return _copy(wanted, options, progress)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _mend(wanted: List[targets.Target], dry_run: bool) -> int:
    from resilient_train._check import model_dirs

    status = 0
    for target in wanted:
        try:
            steps = model_dirs.repair_model_dir(target.name, dry_run)
        except CheckpointError as error:
            steps, status = str(error).split("\n"), 1
        _terminal.show([target.name + ":"] + ["  " + step for step in steps])
    return status


def _copy(wanted: List[targets.Target], options: argparse.Namespace, progress: Progress) -> int:
    destination = repair.Destination(options.output, options.compression, options.overwrite, options.dry_run)
    repair.refuse_conflicts([path for target in wanted for path in target.paths], destination)
    settings = _terminal.settings_of(options, _LISTED)
    checker = Checker(settings, progress)
    result = checker.run(wanted)
    _terminal.show([*_findings.as_lines(result), ""])
    verdicts = repair.verdicts_of(checker.record_checks, result)
    repair.refuse_conflicts(list(verdicts), destination)  # With those that a config names.
    is_complete = not any(group.is_fault and group.kind.code in repair.BEYOND_REPAIR for group in result.groups)
    for copy in repair.write_copies(verdicts, destination, settings, progress):
        is_complete &= not copy.problem
        _terminal.show([_describe(copy, options.dry_run)])
    return int(not is_complete)


def _describe(copy: repair.Copy, dry_run: bool) -> str:
    if copy.problem:
        return "No copy of {}: {}.".format(copy.source, copy.problem.rstrip("."))
    losses = ((len(copy.verdict.bad), "bad record"), (copy.verdict.damaged_ranges, "damaged range"))
    left_out = " and ".join(counted(count, noun) for count, noun in losses if count)
    return "{} {}: {}, {}{}.".format(
        "Would write" if dry_run else "Wrote",
        printable(copy.target),
        counted(copy.verdict.good, "record"),
        "not compressed" if copy.compression == "none" else copy.compression.upper(),
        ", without " + left_out if left_out else "",
    )
