"""Explains a restore that failed."""

from typing import Any, List, Optional

from resilient_train._checkpoints import names
from resilient_train._checkpoints.verify import verify
from resilient_train._errors import CheckpointError, ModelMismatchError
from resilient_train._text import counted, printable
from resilient_train._tf.checkpoints import Reader, saved_entries
from resilient_train._tf.gfile import file_system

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
    finding = verify(path)
    if not finding.good and not finding.non_finite:
        message = "{} cannot be restored: {}. Check the path, or fetch the checkpoint again."
        return CheckpointError(message.format(printable(path), finding.problem))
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
    if saver._reshape:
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
