"""Protects the saves and restores of ``Saver``, ``Checkpoint`` and ``CheckpointManager``."""

import functools
import inspect
import numbers
import os
from typing import Any, Dict, List, Optional

from resilient_train._checkpoints import names
from resilient_train._checkpoints.save_restore import check_shapes, explain, wrong_prefix
from resilient_train._diagnosis import add_context
from resilient_train._patching.patch import Original, Replacement
from resilient_train._patching.scope import ProtectionScope
from resilient_train._supervisor import link
from resilient_train._tf import savers, sessions, tf
from resilient_train._training import session_creation
from resilient_train._training.custom_loop import CustomLoopRun
from resilient_train._training.loop_saves import SaveCall
from resilient_train._training.run import Run
from resilient_train._training.training_run import TrainingRun


def _arguments(original: Original, *args: Any, **kwargs: Any) -> Dict[str, Any]:
    return dict(inspect.signature(original).bind(*args, **kwargs).arguments)


def _loop_of(scope: ProtectionScope, session: Any) -> Optional[CustomLoopRun]:
    """None also inside a save, since one way to save calls the next."""
    loop = None if session is None else scope.loop_of(session.graph)
    return None if loop is None or loop.is_busy else loop


def _number(session: Any, given: Any) -> Optional[int]:
    if given is None or isinstance(given, numbers.Integral):
        return None if given is None else int(given)
    return int(tf.train.global_step(session, given))


def _save(
    scope: ProtectionScope, original: Original, saver: Any, sess: Any, save_path: Any, *args: Any, **kwargs: Any
) -> Any:
    given, path = _arguments(original, saver, sess, save_path, *args, **kwargs), os.fsdecode(save_path)
    session = savers.plain_session(sess)
    run = Run.of(getattr(session, "graph", None))
    if isinstance(run, TrainingRun):
        is_main = given.get("write_state", True) and given.get("latest_filename") in (None, "checkpoint")
        return run.save(lambda: original(saver, sess, save_path, *args, **kwargs), saver, sess, path, is_main)
    loop = _loop_of(scope, session)
    if loop is None:
        return original(saver, sess, save_path, *args, **kwargs)
    del given["self"]
    counter = given.get("global_step")
    number = _number(session, counter)
    number_now = functools.partial(_number, session, counter) if hasattr(counter, "graph") else None

    def save(new_path: str, new_number: Optional[int]) -> Optional[str]:
        return original(
            saver, **dict(given, save_path=save_path if new_path == path else new_path, global_step=new_number)
        )

    is_export = not given.get("write_state", True) and names.split(path)[1] == "variables"
    return loop.save(session, SaveCall(saver, path, number, save, number is None, number_now), is_export)


def _save_with_listeners(scope: ProtectionScope, original: Original, *args: Any, **kwargs: Any) -> Any:
    """The listeners of a saver hook export, upload or evaluate, and may take long without being a hang."""
    with link.current().activity("saving"):
        return original(*args, **kwargs)


def _restore(scope: ProtectionScope, original: Original, saver: Any, sess: Any, save_path: Any) -> Any:
    """The error keeps its type, since scripts catch it. It only learns what was being restored."""
    session = savers.plain_session(sess)
    run = Run.of(getattr(session, "graph", None))
    if run is None or save_path is None:
        return original(saver, sess, save_path)
    path = os.fsdecode(save_path)
    try:
        with run.link.activity("starting"):
            original(saver, sess, save_path)
    except Exception as error:
        add_context(error, failed_restore=(saver, session.graph, path))
        advice = None if session_creation.PROCESS.is_creating else _advice(saver, session.graph, path, error)
        if advice:
            run.ledger.warn_once(str(advice))
        raise
    loop = _loop_of(scope, session)
    if isinstance(run, TrainingRun) and run.selector and run.selector.owns(path):
        check_shapes(saver, session.graph, path)
    elif loop:
        number = names.step_in(path)

        def save(new_path: str, new_number: Optional[int]) -> Optional[str]:
            return saver.save(session, new_path, new_number)

        loop.checkpoints.restored(session, SaveCall(saver, names.basename_of(path), number, save, number is None), path)
    return None


def _advice(saver: Any, graph: Any, path: str, error: Exception) -> Optional[Exception]:
    """Scripts try a restore to learn whether there is a checkpoint, or which variables it has. That is no fault."""
    if isinstance(error, (tf.errors.DataLossError, tf.errors.OutOfRangeError)):
        return explain(saver, graph, path)
    return wrong_prefix(path) if names.prefix_meant(path) else None


def _save_object(scope: ProtectionScope, original: Original, owner: Any, *args: Any, **kwargs: Any) -> Any:
    """``Checkpoint.save`` and ``write``, which take a prefix, and ``CheckpointManager.save``, which takes a number."""
    given = _arguments(original, owner, *args, **kwargs)
    session = savers.plain_session(given.get("session") or tf.get_default_session())
    loop, prefix = _loop_of(scope, session), given.get("file_prefix") or savers.prefix_of_manager(owner)
    if loop is None or not isinstance(prefix, (str, os.PathLike)):
        return original(owner, *args, **kwargs)
    del given["self"]
    path, is_write = os.fsdecode(prefix), original.__name__ == "write"
    number = names.step_in(path) if is_write else _number(session, given.get("checkpoint_number"))
    base = names.basename_of(path) if is_write else path

    def save(new_path: str, new_number: Optional[int]) -> Optional[str]:
        changed: Dict[str, Any] = {}
        if (new_path, new_number) != (base, number):
            changed = {"file_prefix": "{}-{}".format(new_path, new_number)} if is_write else {}
            changed.update({"checkpoint_number": new_number} if "checkpoint_number" in given else {})
        with session.as_default(), session.graph.as_default():
            return original(owner, **dict(given, **changed))

    return loop.save(session, SaveCall(None, base, number, save, overwrites=is_write and number is None))


def _restore_object(scope: ProtectionScope, original: Original, checkpoint: Any, *args: Any, **kwargs: Any) -> Any:
    """It only builds the ops. The session that runs them is known at the first step."""
    path = _arguments(original, checkpoint, *args, **kwargs).get("save_path")
    if scope.is_block and not scope.calls and isinstance(path, str):
        scope.custom_loop.checkpoints.restores_object(checkpoint, path)
    return original(checkpoint, *args, **kwargs)


def replacements() -> List[Replacement]:
    saves = savers.object_methods("Checkpoint.save", "Checkpoint.write", "CheckpointManager.save")
    return [
        Replacement(tf.train.Saver, "save", _save),
        Replacement(*sessions.HOOK_SAVE, _save_with_listeners),
        Replacement(tf.train.Saver, "restore", _restore),
        *(Replacement(*name, _save_object) for name in saves),
        *(Replacement(*name, _restore_object) for name in savers.object_methods("Checkpoint.restore")),
    ]
