"""``resilient-train run``."""

import argparse
import os
from typing import Any, Callable, Dict, List

from resilient_train._cli import _dry_run
from resilient_train._policy import FIELDS, Field, Policy
from resilient_train._shell import split_words
from resilient_train._supervisor.job import Job
from resilient_train._supervisor.launchers import is_launcher
from resilient_train._supervisor.supervisor import Supervisor
from resilient_train._text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module | launcher ... python script.py) [args...]"
    parser.add_argument("-m", dest="is_module", action="store_true", help="Run a module, as python -m does.")
    parser.add_argument("--model-dir", metavar="DIR", help="Where the ledger goes if training names no directory.")
    parser.add_argument(
        "--relaunch-args",
        metavar="ARGS",
        type=_words,
        default=[],
        help="More arguments for the script, in relaunches only. Write --relaunch-args='--resume --quiet'. "
        "{checkpoint} and {checkpoint_dir} stand for the last checkpoint that was saved, and its directory.",
    )
    parser.add_argument(
        "--script-resumes",
        action="store_true",
        help="The script leaves out the training calls that it has completed, so a relaunch skips none.",
    )
    _dry_run.add_arguments(parser)
    add_policy_options(parser)
    parser.add_argument("script", nargs=argparse.REMAINDER, help="The script or module, and its own arguments.")
    parser.set_defaults(usage_error=parser.error)


def main(options: argparse.Namespace) -> int:
    words = options.script[options.script[:1] == ["--"] :]
    if not words:
        options.usage_error("give a script, or -m and a module")
    target, *arguments = words
    if not (options.is_module or os.path.exists(target) or is_launcher(target)):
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
    if options.dry_run and not options.is_module and is_launcher(target):
        options.usage_error("--dry-run takes the script alone, without " + printable(target))
    if options.dry_run:
        return _dry_run.main(options, job)
    if options.json or options.max_listed:
        options.usage_error("--json and --max-listed are for --dry-run")
    return Supervisor(job).run()


def _words(text: str) -> List[str]:
    try:
        return split_words(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_policy_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("policy")
    for field in FIELDS:
        option, purpose = field.name.replace("_", "-"), field.help.replace("%", "%%")
        if field.kind is bool:
            name, action = ("--no-" + option, "store_false") if field.default else ("--" + option, "store_true")
            purpose = "Turns this off: " + purpose if field.default else purpose
            group.add_argument(name, dest=field.name, action=action, help=purpose)
        else:
            purpose += "" if field.default is None else " Default: {}.".format(field.default)
            form = "KEY" if field.kind is str else "N"
            group.add_argument("--" + option, type=_converter(field), default=field.default, metavar=form, help=purpose)


def policy_settings(options: argparse.Namespace) -> Dict[str, Any]:
    """The arguments for ``Policy``."""
    return {field.name: getattr(options, field.name) for field in FIELDS}


def _converter(field: Field) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            value = field.kind(text)
        except ValueError:
            value = text  # The policy says what is wanted instead.
        try:
            return getattr(Policy(**{field.name: value}), field.name)
        except (TypeError, ValueError) as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert
