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
    _findings.add_output_options(parser)


@_terminal.command
def main(options: argparse.Namespace) -> int:
    settings = _options.settings_of(options, _findings.max_listed(options))._replace(
        image_roots=tuple(options.image_root)
    )
    for root in settings.image_roots:
        if not file_system(root).exists(root):
            raise UsageError("--image-root {} does not exist.".format(printable(root)))
    with _terminal.working() as progress:
        wanted = targets.resolve(options.paths)
        result = Checker(settings, progress).run(wanted)
    _findings.show(result, options)
    if not options.json and result.faults_by_file and all(target.type in ("records", "config") for target in wanted):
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
