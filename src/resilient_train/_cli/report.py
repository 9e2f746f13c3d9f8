"""``resilient-train report``."""

import argparse
import os
import sys

from resilient_train._cli import _terminal
from resilient_train._errors import UsageError
from resilient_train._files import LOCAL
from resilient_train._report import html, text
from resilient_train._report.history import read_history
from resilient_train._text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 whatever the run's outcome, 2 if there is no ledger or the page cannot be written."
    add = parser.add_argument
    add("model_dir", metavar="MODEL_DIR", help="the model directory, or train_dir, of a protected run")
    add("--json", action="store_true", help="print everything as JSON")
    add("--html", metavar="FILE", help="also write one self-contained page, with a timeline and thumbnails")
    add("--max-listed", type=_terminal.at_least_one, default=10, metavar="N", help="entries of each list (default: 10)")


@_terminal.command
def main(options: argparse.Namespace) -> int:
    history = read_history(options.model_dir)
    if options.html:
        try:
            LOCAL.makedirs(os.path.dirname(options.html) or os.curdir)
            LOCAL.write(options.html, html.page(history), is_private=True)
        except OSError as error:
            raise UsageError("{} cannot be written: {}.".format(printable(options.html), error.strerror)) from error
    if options.json:
        _terminal.show_json(**text.as_json(history))
    else:
        _terminal.show(text.as_lines(history, options.max_listed))
    if options.html:
        print("Wrote " + printable(options.html), file=sys.stderr)
    return 0
