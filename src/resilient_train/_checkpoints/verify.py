"""Finds out whether one checkpoint can be trained on."""

import contextlib
from typing import Callable, List, NamedTuple, Optional

from resilient_train._checkpoints import names, weights
from resilient_train._diagnosis import Phase, Symptom, Verdict, diagnose
from resilient_train._errors import CheckpointError
from resilient_train._files import FileSystem
from resilient_train._text import describe_error, listed, printable
from resilient_train._tf.checkpoints import READ_ERRORS, Reader, Roles, roles_in_meta_graph
from resilient_train._user_files import file_system

#: An object store reports a read that was cut short as damage, so it gets more looks.
_LOCAL_LOOKS, _REMOTE_LOOKS = 2, 5


class CheckpointStatus(NamedTuple):
    prefix: str
    #: The global step, from the checkpoint itself or else from its name.
    step: Optional[int]
    #: Why it cannot be used; empty for a good checkpoint.
    problem: str = ""
    #: Whether it is readable, and its weights are the problem.
    non_finite: bool = False

    @property
    def good(self) -> bool:
        return not self.problem


def verify(prefix: str, deep: bool = True) -> CheckpointStatus:
    """Reads every tensor, or with ``deep=False`` only the index and the step. Damage is confirmed by reading again.

    A fault of the storage is no verdict on the checkpoint: a transient one is raised as it is, for the caller to retry.
    """
    fs = file_system(prefix)
    before = stamps(fs, prefix)
    for _ in range(_LOCAL_LOOKS if fs.is_local else _REMOTE_LOOKS):
        status = _look(fs, prefix, deep)
        if status.good:
            return status
        if status.non_finite:
            break
    if stamps(fs, prefix) != before:
        raise CheckpointError(
            "{} is being written by another process, so it cannot be judged. Only one run may train in a "
            "directory at a time.".format(printable(prefix))
        )
    return status


def stamps(fs: FileSystem, prefix: str) -> List[object]:
    try:
        return [(path, fs.stat(path)) for path in names.files_of(fs, prefix)]
    except FileNotFoundError:
        return [object()]


def _look(fs: FileSystem, prefix: str, deep: bool) -> CheckpointStatus:
    step = names.step_in(prefix)
    files = names.files_of(fs, prefix)
    data = [path for path in files if not path.endswith((".index", ".meta"))]
    if not files:
        return CheckpointStatus(prefix, step, "its files are missing")
    if not data:
        return CheckpointStatus(prefix, step, "its .data file is missing")
    sharded_v1 = not any(".data-" in path for path in data) and prefix not in data
    if any(".data-" in path for path in data) and not any(path.endswith(".index") for path in files):
        return CheckpointStatus(prefix, step, "its .index file is missing")
    roles = _roles_once(fs, prefix)
    poisoned, name = [], ""
    try:
        reader = Reader(prefix + "-?????-of-?????" * sharded_v1)
        for name in reader.entries:
            value = reader.read(name) if deep or name == "global_step" else None
            if name == "global_step" and getattr(value, "size", 1) == 1 and value is not None:
                step = int(value)
            elif value is not None and not weights.is_finite(value) and weights.is_poisoned(name, value, roles()):
                poisoned.append(name)
            del value
    except READ_ERRORS as error:
        rule = diagnose(Symptom.of(error, Phase.READ))
        if rule.verdict is Verdict.RETRY:
            raise
        if rule.name == "no_permission":
            raise CheckpointError("{} cannot be read. {}".format(printable(prefix), rule.advice)) from error
        what = "tensor " + printable(name) if name else "its index"
        return CheckpointStatus(prefix, step, "{} is unreadable ({})".format(what, describe_error(error, 300)))
    if not reader.entries:
        return CheckpointStatus(prefix, step, "it holds no tensor")
    if poisoned:
        return CheckpointStatus(prefix, step, "it holds NaN or infinity in " + listed(poisoned), non_finite=True)
    return CheckpointStatus(prefix, step)


def _roles_once(fs: FileSystem, prefix: str) -> Callable[[], Optional[Roles]]:
    """Reads the checkpoint's meta graph, or a neighbour's, when it is first needed."""
    found: List[Optional[Roles]] = []

    def roles() -> Optional[Roles]:
        if not found:
            directory, name = names.split(prefix)
            others = names.checkpoints_in(fs, directory)
            kin = [p for key in others if names.basename_of(key) == names.basename_of(name) for p in others[key]]
            for path in [prefix + ".meta"] + [path for path in kin if path.endswith(".meta")]:
                with contextlib.suppress(OSError, ValueError):
                    found.append(roles_in_meta_graph(fs.read(path)))
                    break
            found.append(None)
        return found[0]

    return roles
