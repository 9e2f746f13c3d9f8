"""``resilient-train run``."""

import argparse
import os
import shlex
from typing import List

from resilient_train._cli.policy_options import add_policy_options, policy_settings
from resilient_train._supervisor.job import Job
from resilient_train._supervisor.supervisor import Supervisor
from resilient_train._text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module) [args...]"
    parser.add_argument("-m", dest="is_module", action="store_true", help="Run a module, as python -m does.")
    parser.add_argument("--model-dir", metavar="DIR", help="Where the ledger goes if training names no directory.")
    parser.add_argument(
        "--relaunch-args",
        metavar="ARGS",
        type=_words,
        default=[],
        help="More arguments for the script, in relaunches only. Write --relaunch-args='--resume --quiet'.",
    )
    parser.add_argument(
        "--script-resumes",
        action="store_true",
        help="The script leaves out the training calls that it has completed, so a relaunch skips none.",
    )
    add_policy_options(parser)
    parser.add_argument("script", nargs=argparse.REMAINDER, help="The script or module, and its own arguments.")
    parser.set_defaults(usage_error=parser.error)


def main(options: argparse.Namespace) -> int:
    words = options.script[options.script[:1] == ["--"] :]
    if not words:
        options.usage_error("give a script, or -m and a module")
    target, *arguments = words
    if not options.is_module and not os.path.exists(target):
        hint = " Give the script alone: it is run with this command's own Python." if "python" in target else ""
        options.usage_error("there is no file {}.{}".format(printable(target), hint))
    job = Job(
        target,
        options.is_module,
        arguments,
        policy_settings(options),
        options.model_dir,
        options.relaunch_args,
        options.script_resumes,
    )
    return Supervisor(job).run()


def _words(text: str) -> List[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
