"""The ``resilient-train`` command: argument parsing and printing only."""

import argparse
import importlib
import sys
from typing import Optional, Sequence

from resilient_train._errors import ResilientTrainError

#: Each has a module here, with ``add_arguments(parser)`` and ``main(options)``. Only the one in use is imported.
_COMMANDS = {
    "run": "Run a training script under protection, and relaunch it if its process dies.",
    "check": "Find the bad records, images, annotations and checkpoints. Changes nothing.",
    "repair": "Write clean copies of record files, or repair a model directory.",
    "report": "Show what happened in the runs of a model directory.",
}


def main(argv: Optional[Sequence[str]] = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="resilient-train", description="Keeps TensorFlow 1 training alive.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if arguments[:1] == [name]:
            module = importlib.import_module("{}.{}".format(__name__, name))
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.error("give a command: " + ", ".join(_COMMANDS))
    try:
        return options.main(options)
    except ResilientTrainError as error:
        print("resilient-train {}: {}".format(options.command, error), file=sys.stderr)
        return 1
