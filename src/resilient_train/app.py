"""``run``, which stands in for ``tf.app.run`` and ``absl.app.run`` and adds the flag ``--resilient``."""

import itertools
import json
import os
import re
import sys
from typing import Any, Callable, Dict, List, NoReturn, Optional, Sequence, Tuple, cast

from absl import flags

from resilient_train._policy import FIELDS, Policy
from resilient_train._shell import split_words
from resilient_train._supervisor import link
from resilient_train._supervisor.job import Job, python_command
from resilient_train._text import printable

__all__ = ["run"]

_SWITCH = "resilient"
_PREFIX = "resilient_"


def run(main: Optional[Callable[[List[str]], Any]] = None, argv: Optional[Sequence[str]] = None) -> None:
    """Parses the flags, calls ``main(argv)`` and exits with its result.

    With ``--resilient``, the script starts again as under ``resilient-train run``, so its module-level code runs
    twice. ``--resilient_<field>`` sets a field of the policy.

    An unknown flag is refused, as by ``absl.app.run``, if ``main`` is given and its module has absl's ``app``,
    ``flags`` or ``FLAGS``. Otherwise it goes to ``main``, as with ``tf.app.run``.

    Args:
        main: By default the function ``main`` of the script.
        argv: By default ``sys.argv``.
    """
    is_absl = main is not None and _uses_absl(main)
    main = main or sys.modules["__main__"].main
    # These flags are read apart, since the script's own may not be absl's, or may have been parsed already.
    own = cast(Any, flags).FlagValues()  # Only some releases of absl are typed.
    _define_flags(own)
    name, *arguments = sys.argv if argv is None else argv
    try:
        ours, theirs = _split(own.read_flags_from_files(arguments), own)
        own([name, *ours])
        job = _job(own) if own[_SWITCH].value and not link.current().supervised else None
    except (flags.Error, ValueError) as error:
        sys.exit("FATAL Flags parsing error: {}".format(printable(str(error))))
    if job:
        _become_supervisor(job)
    tensorflow: Any = sys.modules.get("tensorflow")
    if is_absl or not str(getattr(tensorflow, "__version__", "")).startswith("1."):
        _run_with_absl(main, argv, known_only=not is_absl)
        return
    tensorflow = getattr(tensorflow.compat, "v1", tensorflow)
    if not hasattr(tensorflow.flags, "FlagValues"):  # The oldest releases have a parser of their own.
        argv = flags.FLAGS([name, *theirs], known_only=True)
    tensorflow.app.run(main, argv)


def _uses_absl(main: Callable[[List[str]], Any]) -> bool:
    """TensorFlow's ``flags`` and ``FLAGS`` are wrappers, and so other objects."""
    module = sys.modules.get(getattr(main, "__module__", "")) or sys.modules["__main__"]
    absl = (flags, flags.FLAGS, sys.modules.get("absl.app", flags))
    return any(value is each for value in vars(module).values() for each in absl)


def _run_with_absl(main: Callable[[List[str]], Any], argv: Optional[Sequence[str]], known_only: bool) -> None:
    # Imported late, since it defines --log_dir and others, which scripts for older TensorFlows define themselves.
    from absl import app

    def parse(arguments: List[str]) -> List[str]:
        try:
            return flags.FLAGS(arguments, known_only=known_only)
        except flags.Error:
            return app.parse_flags_with_usage(arguments)  # It fails too, in absl's words.

    app.run(main, None if argv is None else list(argv), flags_parser=parse)


def _define_flags(values: flags.FlagValues) -> None:
    definers: Dict[type, Any] = {bool: flags.DEFINE_bool, int: flags.DEFINE_integer, float: flags.DEFINE_float}
    table = [(_PREFIX + f.name, definers.get(f.kind, flags.DEFINE_string), f.default, f.help) for f in FIELDS] + [
        (_SWITCH, flags.DEFINE_bool, False, "Run under protection, and relaunch the script if its process dies."),
        (_PREFIX + "model_dir", flags.DEFINE_string, None, "Where the ledger goes if training names no directory."),
        (_PREFIX + "relaunch_args", flags.DEFINE_string, "", "More arguments for the script, in relaunches only."),
        (_PREFIX + "script_resumes", flags.DEFINE_bool, False, "The script leaves out its completed training calls."),
    ]
    for name, define, default, purpose in table:
        if name not in values:
            define(name, default, purpose, flag_values=values, module_name=__name__)


def _split(arguments: Sequence[str], own: flags.FlagValues) -> Tuple[List[str], List[str]]:
    """Our flags with their values, and everything else."""
    ours: List[str] = []
    theirs: List[str] = []
    rest = iter(arguments)
    for argument in rest:
        name, equals, _ = argument.lstrip("-").partition("=")
        # A misspelt flag of ours counts as ours, to be refused. But the script may have one with the same prefix.
        is_ours = name in own or (re.match("(no)?" + _SWITCH + "(_|$)", name) and name not in flags.FLAGS)
        if argument == "--":
            theirs += [argument, *rest]
        elif argument.startswith("-") and is_ours:
            ours.append(argument)
            if name in own and not own[name].boolean and not equals:
                ours += itertools.islice(rest, 1)
        else:
            theirs.append(argument)
    return ours, theirs


def _job(own: flags.FlagValues) -> Job:
    settings = {field.name: own[_PREFIX + field.name].value for field in FIELDS}
    Policy(**settings)
    script = sys.modules["__main__"]
    spec = getattr(script, "__spec__", None)
    is_module = spec is not None and spec.name != "__main__"
    target = spec.name if spec and is_module else sys.argv[0]
    if not is_module and not os.path.exists(target):
        started_in = os.environ.get("PWD", "")  # The script may have changed its working directory.
        if not (hasattr(script, "__file__") and os.path.exists(os.path.join(started_in, target))):
            raise ValueError("--resilient has to start the script again, but there is no file {!r}.".format(target))
        os.chdir(started_in)
    return Job(
        target,
        is_module,
        sys.argv[1:],
        settings,
        own[_PREFIX + "model_dir"].value,
        split_words(own[_PREFIX + "relaunch_args"].value or ""),
        bool(own[_PREFIX + "script_resumes"].value),
        "--" + _PREFIX,
    )


def _become_supervisor(job: Job) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    if os.name == "nt":  # Its exec starts another process, and tells the shell that this one is done.
        from resilient_train._supervisor import supervisor

        supervisor.main(json.dumps(job))
    # A new program in the same process, so that whatever TensorFlow holds here, on a GPU too, is let go.
    os.execv(sys.executable, python_command("_supervisor.supervisor", json.dumps(job)))


_define_flags(flags.FLAGS)
