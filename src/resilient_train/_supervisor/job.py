"""What is to be run, and the command lines that run it."""

import os
import re
import subprocess
import sys
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

from resilient_train._policy import Policy

#: The working directory is off the path while this library loads, since a file there could hide a module it needs.
_BOOTSTRAP = (
    "import sys; path = sys.path[:]; sys.path[:] = [entry for entry in path if entry] + [{root!a}]; "
    "from resilient_train.{module} import main; sys.path[:] = path; main(sys.argv[1])"
)
_FIELD = re.compile(r"\{(checkpoint|checkpoint_dir)\}")


class Job(NamedTuple):
    """Everything in it is a JSON value."""

    #: The path of a script, or the name of a module.
    target: str
    is_module: bool
    arguments: Sequence[str]
    #: The fields of the policy.
    settings: Dict[str, Any]
    model_dir: Optional[str] = None
    relaunch_arguments: Sequence[str] = ()
    #: Whether the script leaves out the training calls that it has completed.
    script_resumes: bool = False
    #: Comes before the name of a setting on the command line.
    flag_prefix: str = "--"

    @property
    def policy(self) -> Policy:
        return Policy(**self.settings)

    def arguments_in_relaunch(self, checkpoint: Optional[str]) -> List[str]:
        """With the prefix of the newest checkpoint filled in. Those that need one are left out while there is none."""
        if checkpoint is None:
            has_field = any(_FIELD.search(argument) for argument in self.relaunch_arguments)
            return [*self.arguments, *(() if has_field else self.relaunch_arguments)]
        values = {"checkpoint": checkpoint, "checkpoint_dir": os.path.dirname(checkpoint)}
        filled = [_FIELD.sub(lambda field: values[field.group(1)], argument) for argument in self.relaunch_arguments]
        return [*self.arguments, *filled]


def python_command(module: str, argument: str) -> List[str]:
    """Calls ``main(argument)`` of one of this package's modules, in this interpreter and with its options."""
    root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    options: List[str] = getattr(subprocess, "_args_from_interpreter_flags", list)()
    # Unbuffered, so that output is live through a pipe too, and an abort loses none.
    return [sys.executable, *options, "-u", "-c", _BOOTSTRAP.format(root=root, module=module), argument]
