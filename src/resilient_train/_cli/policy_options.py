"""A command-line option for each plain field of the policy."""

import argparse
from typing import Any, Callable, Dict

from resilient_train._policy import FIELDS, Field, Policy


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
