"""Guards a save."""

import contextlib
import os
import re
from typing import Any, Callable, Optional, Set

from resilient_train._checkpoints import names, spare
from resilient_train._diagnosis import Phase, Symptom, diagnose
from resilient_train._errors import CheckpointError, RetriesExhaustedError
from resilient_train._files import FileSystem, join
from resilient_train._ledger import Ledger
from resilient_train._recovery import Recovery
from resilient_train._text import describe_error, printable
from resilient_train._tf import tf
from resilient_train._tf.gfile import file_system

_LITTER = re.compile(r"_temp(_[0-9a-f]+)?$|\.tempstate\d+$|\.tmp[0-9a-f]+$")


def save_with_retries(
    save: Callable[[], Optional[str]],
    saver: Any,
    save_path: str,
    recovery: Recovery,
    ledger: Ledger,
    keeps_spare: bool = True,
) -> Optional[str]:
    """Calls ``save``, which is ``saver.save`` for ``save_path``, until it works.

    Raises:
        CheckpointError: It did not. TensorFlow's own error may be one that ends training as a success.
    """
    fs = file_system(save_path)
    directory, basename = names.split(save_path)
    if keeps_spare and getattr(saver.saver_def, "max_to_keep", 0) == 1 and saver.last_checkpoints:
        try:
            spare.keep(fs, directory, saver.last_checkpoints[-1])
        except OSError as error:
            ledger.warn_once("No spare checkpoint can be kept. " + describe_error(error))
    before = set(fs.listdir(directory or ".")) if fs.is_local else set()
    history = list(saver._last_checkpoints)

    def attempt() -> Optional[str]:
        try:
            return save()
        except (tf.errors.OpError, OSError):
            if all(names.files_of(fs, path) for path, _ in history):  # Else a retry would delete one too many.
                saver._last_checkpoints[:] = history
                del getattr(saver, "_checkpoints_to_be_deleted", [])[:]
            _remove_litter(fs, directory, basename, before)
            raise

    try:
        path = recovery.call(attempt, Phase.SAVE)
    except (RetriesExhaustedError, tf.errors.OpError, OSError) as error:
        cause = error.__cause__ if isinstance(error, RetriesExhaustedError) and error.__cause__ else error
        if isinstance(cause, (tf.errors.AbortedError, tf.errors.UnavailableError)):
            raise  # The session is lost, which is no fault of the save.
        message = "A checkpoint could not be saved in {}. The earlier ones are untouched. {}\n{}".format(
            printable(directory), diagnose(Symptom.of(cause, Phase.SAVE)).advice, describe_error(cause, 600)
        )
        raise CheckpointError(message) from cause
    recovery.refill()
    return path


def _remove_litter(fs: FileSystem, directory: str, basename: str, before: Set[str]) -> None:
    """Removes the temporary files that this very save left, which may be what fills the disk."""
    for name in set(fs.listdir(directory or ".")) - before if fs.is_local else ():
        if name.startswith((basename, "checkpoint")) and _LITTER.search(name):
            path = join(directory, name)
            with contextlib.suppress(OSError):
                (fs.remove_tree if os.path.isdir(path) else os.remove)(path)
