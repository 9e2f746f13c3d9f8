"""``resilient-train run --dry-run``."""

import argparse
import os
import signal
import sys

from resilient_train._cli import _findings, _terminal
from resilient_train._dry_run.process import dry_run
from resilient_train._supervisor.job import Job

_STDERR = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("dry run")
    group.add_argument(
        "--dry-run",
        action="store_true",
        help="Read the script's training input once, name each bad example as check does, and train nothing.",
    )
    _findings.add_output_options(group)


def main(options: argparse.Namespace, job: Job) -> int:
    environment = dict(os.environ)  # As the script would get it in a real run.

    @_terminal.command
    def check(options: argparse.Namespace) -> int:
        with open(os.dup(_STDERR), "wb") as stderr, _terminal.working() as progress:
            result = dry_run(job, environment, stderr, progress, _findings.max_listed(options))
        _findings.show(result, options)
        return int(result.faults > 0)

    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # Ends the child.
    try:
        return check(options)
    finally:
        signal.signal(signal.SIGTERM, previous)
