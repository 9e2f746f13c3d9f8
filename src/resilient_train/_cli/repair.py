"""``resilient-train repair``."""

import argparse
import os
import signal
import sys
from typing import List

from resilient_train._check import blamed, repair, targets
from resilient_train._check.checker import Checker
from resilient_train._check.settings import Progress
from resilient_train._cli import _findings, _options, _terminal
from resilient_train._errors import CheckpointError, UsageError
from resilient_train._text import counted, printable

_LISTED = 10
_UNUSUAL = ("wrong_feature", "not_finite", "odd_image")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if all was done, 1 if something could not be repaired, 2 on misuse."
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="record files, globs or name@N; a pipeline.config; a model directory")
    add(
        "-o",
        "--output",
        metavar="DIR",
        help="where the copies go; a model directory then gives the examples to leave out",
    )
    add("--dry-run", action="store_true", help="say what would be done, and change nothing")
    add("--overwrite", action="store_true", help="replace other files in DIR; an input is never replaced")
    add(
        "--compression",
        choices=("none", "gzip", "zlib"),
        help="of the copies (default: none, unless the name ends in .gz)",
    )
    _options.add_check_options(parser)


@_terminal.command
def main(options: argparse.Namespace) -> int:
    ledgers = {path: blamed.model_dir_of(path) for path in options.paths if options.output}
    blames = blamed.read_blames(list(dict.fromkeys(filter(None, ledgers.values()))))
    found = targets.resolve([path for path in options.paths if ledgers.get(path) in (None, path)])
    model_dirs = [target for target in found if target.type == "model_dir" and target.name not in ledgers.values()]
    wanted = [target for target in found if target.type in ("records", "config")]
    if any(ledgers.values()):
        if all(ledgers.values()):
            paths = blamed.record_files_in(blames) + [path for target in wanted for path in target.paths]
            wanted = targets.record_sets(list({os.path.realpath(path): path for path in paths}.values()))
        if not blames and not wanted:
            _terminal.show(["The ledger names no bad data, so there is nothing to repair."])
            return 0
    elif not (wanted or model_dirs):
        raise UsageError("Only record files and model directories can be repaired, and these paths are neither.")
    elif not wanted and options.output:
        raise UsageError("This model directory holds no ledger. To repair its checkpoints in place, leave -o out.")
    if not (model_dirs or options.output):
        raise UsageError("Record files are never changed. Say where their copies go, with -o DIR.")
    if not options.output:
        _terminal.show("{}: left alone; -o DIR writes copies of records.".format(each.name) for each in wanted)
        return _mend(model_dirs, options.dry_run)
    _terminal.show("{}: left alone; a model directory is repaired without -o.".format(each.name) for each in model_dirs)
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # Removes the partial file.
    try:
        with _terminal.working() as progress:
            return _copy(wanted, blames, options, progress)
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


def _copy(
    wanted: List[targets.Target], blames: List[blamed.Blame], options: argparse.Namespace, progress: Progress
) -> int:
    destination = repair.Destination(options.output, options.compression, options.overwrite, options.dry_run)
    repair.refuse_conflicts([path for target in wanted for path in target.paths], destination)
    settings = _options.settings_of(options, _LISTED)
    checker = Checker(settings, progress)
    result = checker.run(wanted)
    try:
        verdicts = repair.verdicts_of(checker.record_checks, result)
        left = blamed.reject(blames, verdicts, settings, result, progress)
    finally:
        _terminal.show([*_findings.as_lines(result), ""])
    repair.refuse_conflicts(list(verdicts), destination)  # With those that a config names.
    is_complete = not any(group.is_fault and group.kind.code in repair.BEYOND_REPAIR for group in result.groups)
    for copy in repair.write_copies(verdicts, destination, settings, progress):
        is_complete &= not copy.problem
        _terminal.show([_describe(copy, options.dry_run)])
    _terminal.show("Not left out: {}: {}.".format(event.details.get("name"), why) for event, why in left)
    if blames and not verdicts and not left:
        raise UsageError("The ledger's record files are not found from here. Name them too.")
    if any(group.kind.code in _UNUSUAL and not group.is_fault for group in result.groups):
        _terminal.show(["The records that only stand out are kept. With --strict, they are left out too."])
    return int(bool(left) or not is_complete)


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
