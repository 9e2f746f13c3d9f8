"""Gives a script the newest valid checkpoint, and notes when it reads its own progress."""

import os
from typing import Any, List

from resilient_train._checkpoints import names, state
from resilient_train._patching import progress_reads
from resilient_train._patching.patch import Original, Replacement
from resilient_train._patching.scope import ProtectionScope
from resilient_train._tf import savers, tf
from resilient_train._training.run import Run
from resilient_train._training.training_run import TrainingRun


def _get_state(scope: ProtectionScope, original: Original, checkpoint_dir: Any, latest_filename: Any = None) -> Any:
    """A protected call has chosen its checkpoint already, and its warm start is never replaced."""
    progress_reads.report(checkpoint_dir)
    graph = tf.get_default_graph()
    is_path = isinstance(checkpoint_dir, (str, os.PathLike))
    if not (is_path and scope.is_block) or scope.calls or scope.is_serving or isinstance(Run.of(graph), TrainingRun):
        return original(checkpoint_dir, latest_filename)
    if latest_filename not in (None, state.NAME):
        return _get_named_state(scope, original(checkpoint_dir, latest_filename))
    directory = os.fsdecode(checkpoint_dir)
    weights = {each.name.rpartition(":")[0] for each in graph.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES)}
    listed = scope.custom_loop.checkpoints.newest_valid(directory, weights) if directory else None
    try:
        stock = original(checkpoint_dir, latest_filename)
    except ValueError:
        if listed is None:
            raise
        stock = None
    return stock if listed is None else savers.checkpoint_state([state.path_of(directory, e) for e in listed], stock)


def _get_named_state(scope: ProtectionScope, stock: Any) -> Any:
    if stock is None:
        return None
    older = [path for path in stock.all_model_checkpoint_paths if path != stock.model_checkpoint_path]
    listed = scope.custom_loop.checkpoints.valid_among([*older, stock.model_checkpoint_path])
    return stock if listed is None else savers.checkpoint_state(listed, stock)


def _list(scope: ProtectionScope, original: Original, *args: Any, **kwargs: Any) -> Any:
    for path in [*args, *kwargs.values()][:1]:
        progress_reads.report(path)
        progress_reads.report(names.split(path)[0] if isinstance(path, str) and "*" in path else None)
    return original(*args, **kwargs)


def _open(
    scope: ProtectionScope, original: Original, file: Any, name: Any, mode: str, *args: Any, **kwargs: Any
) -> Any:
    if "r" in str(mode):
        progress_reads.report(name)
    return original(file, name, mode, *args, **kwargs)


def replacements() -> List[Replacement]:
    return [
        *(Replacement(*name, _get_state) for name in savers.state_readers()),
        *(Replacement(*name, _list) for name in savers.directory_readers()),
        Replacement(savers.file_class(), "__init__", _open),
    ]
