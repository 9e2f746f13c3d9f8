"""Protects the saves and restores of ``Saver``, ``Checkpoint`` and ``CheckpointManager``."""

import inspect
import numbers
import os
from typing import Any, Dict, List, Optional

from resilient_train._checkpoints import names
from resilient_train._checkpoints.save_restore import check_shapes, explain, wrong_prefix
from resilient_train._diagnosis import Phase, add_context
from resilient_train._patching.patch import Original, Replacement
from resilient_train._patching.scope import ProtectionScope
from resilient_train._retry import Retrier
from resilient_train._supervisor import link
from resilient_train._tf import savers, sessions, tf
from resilient_train._training import session_creation
from resilient_train._training.run import Run
from resilient_train._training.save_series import SaveCall


def _arguments(original: Original, *args: Any, **kwargs: Any) -> Dict[str, Any]:
    return dict(inspect.signature(original).bind(*args, **kwargs).arguments)


def _run_of(session: Any) -> Optional[Run]:
    """None also inside a save, since one way to save calls the next."""
    return None if session is None or sessions.THREAD.is_unobserved else Run.of(session.graph)


def _number(session: Any, given: Any) -> Optional[int]:
    if given is None or isinstance(given, numbers.Integral):
        return None if given is None else int(given)
    return int(tf.train.global_step(session, given))


def _save(
    scope: ProtectionScope, original: Original, saver: Any, sess: Any, save_path: Any, *args: Any, **kwargs: Any
) -> Any:
    given, path = _arguments(original, saver, sess, save_path, *args, **kwargs), os.fsdecode(save_path)
    session = savers.plain_session(sess)
    run = _run_of(session)
    if run is None or run.mode != "train":
        return original(saver, sess, save_path, *args, **kwargs)
    del given["self"]
    number = _number(session, given.get("global_step"))

    def save(new_path: str, new_number: Optional[int]) -> Optional[str]:
        """A variable is read now, between two steps."""
        step = given.get("global_step") if new_number == number else new_number
        return original(saver, **dict(given, save_path=save_path if new_path == path else new_path, global_step=step))

    has_state = given.get("write_state", True)
    call = _saver_call(saver, session, path, number)._replace(
        save=save,
        writes_state=has_state and given.get("latest_filename") in (None, "checkpoint"),
        is_numbered_by_graph=hasattr(given.get("global_step"), "graph"),
        is_export=not has_state and names.split(path)[1] == "variables",
    )
    return run.saves.save(session, call)


def _saver_call(saver: Any, session: Any, path: str, number: Optional[int]) -> SaveCall:
    def save(new_path: str, new_number: Optional[int]) -> Optional[str]:
        return saver.save(session, new_path, new_number)

    return SaveCall(
        saver, path, number, save, lambda prefix: saver.save(session, prefix, write_state=False), number is None
    )


def _object_call(checkpoint: Any, session: Any, path: str) -> SaveCall:
    def in_session(method: Any, prefix: str) -> Any:
        with session.as_default(), session.graph.as_default():
            return method(prefix)

    return SaveCall(
        None,
        path,
        None,
        lambda prefix, _: in_session(checkpoint.save, prefix),
        lambda prefix: in_session(checkpoint.write, prefix),
    )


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
    if run.selector and run.selector.owns(path):
        check_shapes(saver, session.graph, path)
        if session_creation.PROCESS.is_creating and run.selector.is_chosen(path):
            run.saves.recovery.restore_newer(session, path)
    elif run.is_block:
        call = _saver_call(saver, session, names.basename_of(path), names.step_in(path))
        run.saves.checkpoints.restored(session, call, path)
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
    run, prefix = _run_of(session), given.get("file_prefix") or savers.prefix_of_manager(owner)
    if run is None or not run.is_block or not isinstance(prefix, (str, os.PathLike)):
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

    call = _object_call(savers.checkpoint_of(owner), session, base)
    return run.saves.save(session, call._replace(number=number, save=save, overwrites=is_write and number is None))


def _restore_object(scope: ProtectionScope, original: Original, checkpoint: Any, *args: Any, **kwargs: Any) -> Any:
    """It only builds the ops. The session that runs them is known at the first step."""
    path = _arguments(original, checkpoint, *args, **kwargs).get("save_path")
    if scope.is_block and not scope.calls and isinstance(path, str):
        checkpoints = scope.custom_loop.run.saves.checkpoints
        checkpoints.restores_object(path, lambda session: _object_call(checkpoint, session, names.basename_of(path)))
    return original(checkpoint, *args, **kwargs)


def _write_graph(scope: ProtectionScope, original: Original, supervisor: Any) -> Any:
    run = Run.of(sessions.graph_of(supervisor))
    if run is None:
        return original(supervisor)
    retrier = Retrier(run.policy, run.ledger.record_retry, run.recovery.wait)
    return retrier.call(lambda: original(supervisor), Phase.SAVE, "writing graph.pbtxt")


def replacements() -> List[Replacement]:
    saves = savers.object_methods("Checkpoint.save", "Checkpoint.write", "CheckpointManager.save")
    return [
        Replacement(tf.train.Saver, "save", _save),
        Replacement(*sessions.HOOK_SAVE, _save_with_listeners),
        Replacement(*sessions.WRITE_GRAPH, _write_graph),
        Replacement(tf.train.Saver, "restore", _restore),
        *(Replacement(*name, _save_object) for name in saves),
        *(Replacement(*name, _restore_object) for name in savers.object_methods("Checkpoint.restore")),
    ]
