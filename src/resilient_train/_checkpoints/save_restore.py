"""Retries a save that fails, and explains a restore that fails."""

import contextlib
import os
import re
from typing import Any, Callable, List, Optional, Set

from resilient_train._checkpoints import last_good, names
from resilient_train._checkpoints.verify import verify
from resilient_train._diagnosis import Phase, Symptom, diagnose
from resilient_train._errors import CheckpointError, ModelMismatchError, RetriesExhaustedError
from resilient_train._files import FileSystem, join
from resilient_train._ledger import Ledger
from resilient_train._retry import Retrier
from resilient_train._text import counted, describe_error, printable
from resilient_train._tf import tf
from resilient_train._tf.checkpoints import Reader, SaverHistory, reshapes, saved_entries
from resilient_train._user_files import file_system

_TEMPORARY = re.compile(r"_temp(_[0-9a-f]+)?$|\.tempstate\d+$|\.tmp[0-9a-f]+$")


def save_with_retries(
    save: Callable[[], Optional[str]],
    saver: Any,
    save_path: str,
    retrier: Retrier,
    ledger: Ledger,
    keeps_last_good: bool = True,
) -> Optional[str]:
    """Calls ``save``, which is ``saver.save`` for ``save_path``, until it works. A ``Checkpoint`` has no saver.

    Raises:
        CheckpointError: It did not. TensorFlow's own error may be one that ends training as a success.
    """
    fs = file_system(save_path)
    directory, basename = names.split(save_path)
    if keeps_last_good and getattr(saver.saver_def, "max_to_keep", 0) == 1 and saver.last_checkpoints:
        try:
            last_good.keep(fs, directory, saver.last_checkpoints[-1])
        except OSError as error:
            ledger.warn_once("No spare checkpoint can be kept. " + describe_error(error))
    before = set(fs.listdir(directory or ".")) if fs.is_local else set()
    history = None if saver is None else SaverHistory(saver)

    def attempt() -> Optional[str]:
        try:
            return save()
        except (tf.errors.OpError, OSError):
            if history and all(names.files_of(fs, path) for path in history.prefixes):
                history.put_back()  # Else a retry would delete one too many.
            _remove_temporary_files(fs, directory, basename, before)
            raise

    try:
        path = retrier.call(attempt, Phase.SAVE)
    except (RetriesExhaustedError, tf.errors.OpError, OSError) as error:
        cause = error.__cause__ if isinstance(error, RetriesExhaustedError) and error.__cause__ else error
        if isinstance(cause, (tf.errors.AbortedError, tf.errors.UnavailableError)):
            raise  # The session is lost, which is no fault of the save.
        message = "A checkpoint could not be saved in {}. The earlier ones are untouched. {}\n{}".format(
            printable(directory), diagnose(Symptom.of(cause, Phase.SAVE)).advice, describe_error(cause, 600)
        )
        raise CheckpointError(message) from cause
    retrier.reset_attempts()
    return path


def _remove_temporary_files(fs: FileSystem, directory: str, basename: str, before: Set[str]) -> None:
    """Removes the temporary files that this very save left, which may be what fills the disk."""
    for name in set(fs.listdir(directory or ".")) - before if fs.is_local else ():
        if name.startswith((basename, "checkpoint")) and _TEMPORARY.search(name):
            path = join(directory, name)
            with contextlib.suppress(OSError):
                (fs.remove_tree if os.path.isdir(path) else os.remove)(path)


_MAX_LINES = 40


def wrong_prefix(path: str) -> Optional[CheckpointError]:
    """For a path that names one file of a checkpoint."""
    meant = names.prefix_meant(path)
    if meant and file_system(path).exists(meant + ".index"):
        message = "{} is one file of a checkpoint. Give the prefix that its files share: {}"
        return CheckpointError(message.format(printable(path), printable(meant)))
    return None


def explain(saver: Any, graph: Any, path: str) -> Optional[CheckpointError]:
    """Why ``saver`` cannot restore ``path``. None if the checkpoint is good and fits."""
    error = wrong_prefix(path)
    if error:
        return error
    status = verify(path)
    if not status.good and not status.non_finite:
        message = "{} cannot be restored: {}. Check the path, or fetch the checkpoint again."
        return CheckpointError(message.format(printable(path), status.problem))
    return mismatch(saver, graph, path)


def mismatch(saver: Any, graph: Any, path: str) -> Optional[ModelMismatchError]:
    lines = _differences(saver, graph, path)
    if not lines:
        return None
    more = ["... and {:,} more".format(len(lines) - _MAX_LINES)] * (len(lines) > _MAX_LINES)
    return ModelMismatchError(
        "{} is sound, but belongs to another model. It differs in {}:\n  {}\nUndo the change to the model, or train "
        "in a new directory and warm-start from this checkpoint.".format(
            printable(path), counted(len(lines), "variable"), "\n  ".join(lines[:_MAX_LINES] + more)
        )
    )


def check_shapes(saver: Any, graph: Any, path: str) -> None:
    """After a restore. A resource variable takes a value of any shape, and would be saved with it."""
    if reshapes(saver):
        return
    stored = Reader(path).entries
    for name, entry in saved_entries(saver, graph).items():
        if name in stored and entry.shape not in (stored[name].shape, (-1,)):
            raise mismatch(saver, graph, path) or AssertionError(name)


def _differences(saver: Any, graph: Any, path: str) -> List[str]:
    wanted, stored = saved_entries(saver, graph), Reader(path).entries
    lines = []
    for name, entry in sorted(wanted.items()):
        if name not in stored:
            lines.append("{}: {} in the model, not in the checkpoint".format(printable(name), entry))
        elif entry.dtype != stored[name].dtype or entry.shape not in (stored[name].shape, (-1,)):
            lines.append("{}: {} in the model, {} in the checkpoint".format(printable(name), entry, stored[name]))
    unused = [name for name in stored if name not in wanted] if lines else []
    return lines + ["{}: {} in the checkpoint, not in the model".format(printable(n), stored[n]) for n in unused]
