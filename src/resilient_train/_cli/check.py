"""``resilient-train check``."""

import argparse
import os
from typing import Iterator, List

from resilient_train._check import targets
from resilient_train._check.checker import Checker
from resilient_train._check.settings import Settings
from resilient_train._cli import _findings, _options, _terminal
from resilient_train._errors import UsageError
from resilient_train._text import printable
from resilient_train._user_files import file_system

_LISTED_AS_TEXT, _LISTED_AS_JSON = 10, 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 without faults, 1 with faults, 2 if the check could not be made."
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="record files, globs or name@N; image folders; CSV lists; VOC XML; model directories; a pipeline.config",
    )
    _options.add_check_options(parser)
    parser.add_argument(
        "--image-root",
        action="append",
        default=[],
        metavar="DIR",
        help="the folder that the paths in a list or an annotation count from",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--max-listed",
        type=_terminal.at_least_one,
        metavar="N",
        help="findings to name of each kind (default: {}, or {} in JSON)".format(_LISTED_AS_TEXT, _LISTED_AS_JSON),
    )


@_terminal.command
def main(options: argparse.Namespace) -> int:
    listed = options.max_listed or (_LISTED_AS_JSON if options.json else _LISTED_AS_TEXT)
    settings = _options.settings_of(options, listed)._replace(image_roots=tuple(options.image_root))
    for root in settings.image_roots:
        if not file_system(root).exists(root):
            raise UsageError("--image-root {} does not exist.".format(printable(root)))
    with _terminal.working() as progress:
        wanted = targets.resolve(options.paths)
        result = Checker(settings, progress).run(wanted)
    if options.json:
        _terminal.show_json(**_findings.as_json(result))
    else:
        _terminal.show(_findings.as_lines(result))
        if result.faults_by_file and all(target.type in ("records", "config") for target in wanted):
            words = ["resilient-train", "repair", *_same_arguments(options), "-o", "fixed"]
            _terminal.show(["To write copies with only the good records: " + _terminal.command_line(*words)])
    return int(result.faults > 0)


def _same_arguments(options: argparse.Namespace) -> Iterator[str]:
    """Those that decide which records are good."""
    paths: List[str] = options.paths
    yield from (os.path.join(os.curdir, path) if path.startswith("-") else path for path in paths)
    for name in ("label_map", "num_classes", "min_size", "max_pixels"):
        if getattr(options, name):
            yield "--{}={}".format(name.replace("_", "-"), getattr(options, name))
    if options.max_record_bytes != Settings().max_record_bytes:
        yield "--max-record-bytes={}".format(options.max_record_bytes)
    for name in ("varying", "label_key", "mask_key", "ignore_label"):
        yield from ("--{}={}".format(name.replace("_", "-"), value) for value in getattr(options, name))
    yield from ["--framing-only"] * options.framing_only + ["--strict"] * options.strict
