"""Gives a script the newest valid checkpoint."""

import os
from typing import Any, List

from resilient_train._checkpoints import names, state
from resilient_train._patching import looks
from resilient_train._patching.patch import Original, Replacement
from resilient_train._patching.scope import ProtectionScope
from resilient_train._supervisor import link
from resilient_train._tf import savers, tf
from resilient_train._training.call import TrainingCall
from resilient_train._user_files import file_system


def _get_state(scope: ProtectionScope, original: Original, checkpoint_dir: Any, latest_filename: Any = None) -> Any:
    """A protected call has chosen its checkpoint already, and its warm start is never replaced."""
    graph = tf.get_default_graph()
    is_path = isinstance(checkpoint_dir, (str, os.PathLike))
    if not (is_path and scope.is_block) or scope.calls or scope.is_serving or TrainingCall.of(graph):
        return original(checkpoint_dir, latest_filename)

    def exists(found: Any) -> bool:
        return bool(names.files_of(file_system(found.model_checkpoint_path), found.model_checkpoint_path))

    def look() -> Any:
        return _newest_state(scope, original, checkpoint_dir, latest_filename)

    if not (link.current().supervised and checkpoint_dir) or latest_filename not in (None, state.NAME):
        return look()
    given = link.current().journaled(
        os.fsdecode(checkpoint_dir),
        "state",
        lambda: savers.state_as_bytes(look()),
        lambda data: exists(savers.state_from(data)),
    )
    return savers.state_from(given)


def _newest_state(scope: ProtectionScope, original: Original, checkpoint_dir: Any, latest_filename: Any) -> Any:
    graph = tf.get_default_graph()
    if latest_filename not in (None, state.NAME):
        return _get_named_state(scope, original(checkpoint_dir, latest_filename))
    directory = os.fsdecode(checkpoint_dir)
    weights = {each.name.rpartition(":")[0] for each in graph.get_collection(tf.GraphKeys.TRAINABLE_VARIABLES)}
    listed = scope.custom_loop.run.saves.checkpoints.newest_valid(directory, weights) if directory else None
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
    listed = scope.custom_loop.run.saves.checkpoints.valid_among([*older, stock.model_checkpoint_path])
    return stock if listed is None else savers.checkpoint_state(listed, stock)


def _list(scope: ProtectionScope, original: Original, *args: Any, **kwargs: Any) -> Any:
    for path in [*args, *kwargs.values()][:1]:
        looks.report(path)
        looks.report(names.split(path)[0] if isinstance(path, str) and "*" in path else None)
    return original(*args, **kwargs)


def replacements() -> List[Replacement]:
    return [
        *(Replacement(*name, _get_state) for name in savers.state_readers()),
        *(Replacement(*name, _list) for name in savers.directory_readers()),
    ]
