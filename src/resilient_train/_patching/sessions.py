"""Protects the creation of sessions, ``MonitoredSession``, and saves."""

import inspect
import numbers
import os
from typing import Any, Callable, List, Optional

from resilient_train._checkpoints import names
from resilient_train._checkpoints.save_restore import check_shapes, wrong_prefix
from resilient_train._diagnosis import Phase, add_context
from resilient_train._input.context import InputContext
from resilient_train._patching.datasets import IteratorIsSaved
from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._patching.scope import ProtectionScope
from resilient_train._policy import Policy, resolve
from resilient_train._roles import Role
from resilient_train._supervisor import link
from resilient_train._tf import datasets, sessions, tf
from resilient_train._training import session_creation
from resilient_train._training.custom_loop import CustomLoopRun
from resilient_train._training.monitored_session import RecoveringSession
from resilient_train._training.run import Run
from resilient_train._training.training_run import TrainingRun


def _construct(
    scope: ProtectionScope, original: Original, session: Any, target: str = "", graph: Any = None, config: Any = None
) -> None:
    run = scope.run_of(graph)
    if run is None:
        original(session, target, graph, config)
        return

    def construct() -> None:
        assert run
        session_creation.construct(run, session, config, lambda: original(session, target, graph, config))

    if session_creation.PROCESS.is_creating or not isinstance(run, CustomLoopRun):
        construct()
        return
    run.phase = Phase.CREATE
    with run.link.activity("starting"):
        run.recover(construct)
    run.retrier.reset_attempts()


def _run(scope: ProtectionScope, original: Original, session: Any, *args: Any, **kwargs: Any) -> Any:
    run = Run.of(session.graph)
    if isinstance(run, CustomLoopRun) and not session_creation.PROCESS.is_creating:
        return run.run_session(session.graph, lambda: original(session, *args, **kwargs))
    return original(session, *args, **kwargs)


def _recoverable(scope: ProtectionScope, original: Original, coordinated: Any) -> Any:
    graph, creator = tf.get_default_graph(), sessions.Creator(coordinated)
    run = Run.of(graph)
    on_close: Callable[[Optional[BaseException]], Any] = lambda error: None  # noqa: E731
    if run is not None and not isinstance(run, CustomLoopRun):
        if isinstance(run, TrainingRun):
            run.use_saver_hooks(creator.hooks)
        return RecoveringSession(run, creator, on_close)
    if not scope.is_block:
        return original(coordinated)

    savers = sessions.SaverHook.among(creator.hooks)
    if savers or creator.is_worker or (creator.checkpoint_dir and graph.get_collection(tf.GraphKeys.TRAIN_OP)):
        return _training_session(scope, graph, creator, savers)
    other = Run(scope.policy, scope.custom_loop.ledger, "train")
    other.attach(graph)
    return RecoveringSession(other, creator, lambda error: other.detach(graph))


def _training_session(
    scope: ProtectionScope, graph: Any, creator: sessions.Creator, savers: List[sessions.SaverHook]
) -> Any:
    """For a ``MonitoredTrainingSession`` of the user's own."""
    restores_from = os.fsdecode(creator.checkpoint_dir) if creator.checkpoint_dir else None
    directory = restores_from or (savers[0].directory if savers else scope.custom_loop.ledger.model_dir or "")
    role = Role.in_cluster(is_chief=not creator.is_worker, is_saving=bool(savers))
    run = TrainingRun(scope.policy, directory, role, bool(savers and restores_from), is_alone=not creator.is_remote)
    if not run.selector and not creator.is_worker:  # With nothing to go back to, a new session would start from step 0.
        run.repeats_steps = False
    run.attach(graph)
    run.use_saver_hooks(creator.hooks)
    if run.position:
        run.position.every_run_counts = False

    def on_close(error: Optional[BaseException]) -> None:
        run.detach(graph)
        scope.reports.append(run.end(error))

    run.start()
    try:
        stop = sessions.StopHook.among(creator.hooks)
        plan = run.plan(stop.num_steps, None if stop.num_steps else stop.last_step) if stop else run.plan(None, None)
        if stop and run.link.relaunched and plan.target is not None:
            stop.last_step = plan.target
        return RecoveringSession(run, creator, on_close)
    except BaseException as error:
        on_close(error)
        raise


def _prepare(scope: ProtectionScope, original: Original, manager: Any, *args: Any, **kwargs: Any) -> Any:
    loop = getattr(Run.of(sessions.graph_of(manager)), "slim_loop", None)
    if loop is None:
        return original(manager, *args, **kwargs)
    return loop.create_session(lambda: original(manager, *args, **kwargs))


def _save(
    scope: ProtectionScope, original: Original, saver: Any, sess: Any, save_path: Any, *args: Any, **kwargs: Any
) -> Any:
    def save() -> Any:
        return original(saver, sess, save_path, *args, **kwargs)

    run = Run.of(getattr(sess, "graph", None))
    given = inspect.signature(original).bind(saver, sess, save_path, *args, **kwargs).arguments
    is_main = given.get("write_state", True) and given.get("latest_filename") in (None, "checkpoint")
    if isinstance(run, TrainingRun):
        return run.save(save, saver, sess, os.fsdecode(save_path), is_main)
    if isinstance(run, CustomLoopRun):
        step = given.get("global_step") if is_main else None
        if step is not None and not isinstance(step, numbers.Integral):
            step = tf.train.global_step(sess, step)
        return run.save(save, saver, os.fsdecode(save_path), None if step is None else int(step))
    return save()


def _save_with_listeners(scope: ProtectionScope, original: Original, *args: Any, **kwargs: Any) -> Any:
    """The listeners of a saver hook export, upload or evaluate, and may take long without being a hang."""
    with link.current().activity("saving"):
        return original(*args, **kwargs)


def _restore(scope: ProtectionScope, original: Original, saver: Any, sess: Any, save_path: Any) -> Any:
    """The error keeps its type, since scripts catch it. It only learns what was being restored."""
    run = Run.of(getattr(sess, "graph", None))
    if run is None or save_path is None:
        return original(saver, sess, save_path)
    try:
        with run.link.activity("starting"):
            original(saver, sess, save_path)
    except Exception as error:
        path = os.fsdecode(save_path)
        add_context(error, failed_restore=(saver, sess.graph, path))
        advice = wrong_prefix(path) if names.prefix_meant(path) and not session_creation.PROCESS.is_creating else None
        if advice:
            run.ledger.warn_once(str(advice))
        raise
    if isinstance(run, TrainingRun) and run.selector and run.selector.owns(os.fsdecode(save_path)):
        check_shapes(saver, sess.graph, os.fsdecode(save_path))
    return None


def _saveable(scope: ProtectionScope, original: Original, *args: Any, **kwargs: Any) -> Any:
    graph = tf.get_default_graph()
    if (scope.is_block or Run.of(graph)) and InputContext.of_graph().has_guards:
        raise IteratorIsSaved()
    return original(*args, **kwargs)


def _replacements() -> List[Replacement]:
    found = [
        Replacement(tf.Session, "__init__", _construct),
        Replacement(tf.InteractiveSession, "__init__", _construct),
        Replacement(sessions.BaseSession, "run", _run),
        Replacement(*sessions.RECOVERABLE_SESSION, _recoverable),
        Replacement(tf.train.SessionManager, "prepare_session", _prepare),
        Replacement(tf.train.SessionManager, "wait_for_session", _prepare),
        Replacement(tf.train.Saver, "save", _save),
        Replacement(*sessions.HOOK_SAVE, _save_with_listeners),
        Replacement(tf.train.Saver, "restore", _restore),
    ]
    if datasets.SUPPORTED:
        found.append(Replacement(datasets.iterator_saveable_class(), "__init__", _saveable))
    return found


#: These find their run by the graph, so they are put in for all threads.
SESSIONS: Patch[ProtectionScope] = Patch(_replacements)


def scope_for_call(policy: Optional[Policy]) -> ProtectionScope:
    """The scope of one wrapped call. Inside a ``protect()`` block, that gives the default policy."""
    outer = SESSIONS.scope
    if outer is None or not outer.is_block:
        return ProtectionScope(resolve(policy))
    return outer.for_call(policy and resolve(policy))
