"""Protects the creation of sessions, their runs, and ``MonitoredSession``."""

import os
from typing import Any, List, Optional

from resilient_train._diagnosis import Phase
from resilient_train._ledger.log import LOGGER
from resilient_train._patching import lookups, renames, saves, threads
from resilient_train._patching.datasets import checkpoint_attribute, saved_iterator
from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._patching.scope import ProtectionScope
from resilient_train._policy import Policy, resolve
from resilient_train._roles import Role
from resilient_train._supervisor import link
from resilient_train._tf import datasets, savers, sessions, tf
from resilient_train._tf.attached import attached
from resilient_train._tf.calls import OwnGraph
from resilient_train._tf.core import executing_eagerly
from resilient_train._tf.run_calls import Callables, RunCall
from resilient_train._training import session_creation
from resilient_train._training.call import TrainingCall
from resilient_train._training.call_watch import CallWatch
from resilient_train._training.loop import Loop
from resilient_train._training.monitored_session import RecoveringSession
from resilient_train._training.ranks import trains_in_lockstep
from resilient_train._training.run import Run


def _construct(
    scope: ProtectionScope, original: Original, session: Any, target: str = "", graph: Any = None, config: Any = None
) -> None:
    run = None if attached(graph, OwnGraph) else scope.run_of(graph)
    if run is None:
        original(session, target, graph, config)
        return
    if run.is_block:
        scope.custom_loop.leave_session()

    def construct() -> None:
        assert run
        session_creation.construct(run, session, config, lambda: original(session, target, graph, config))

    if session_creation.PROCESS.is_creating or not run.is_block:
        construct()
        return
    run.recovery.phase = Phase.CREATE
    with run.link.activity("starting"):
        run.recovery.call(construct)
    run.recovery.retrier.reset_attempts()


def _run_of(session: Any) -> Optional[Run]:
    return None if sessions.THREAD.is_unobserved or sessions.is_closed(session) else Run.of(session.graph)


def _run(
    scope: ProtectionScope,
    original: Original,
    session: Any,
    fetches: Any,
    feed_dict: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    run = _run_of(session)
    if run is None:
        result = original(session, fetches, feed_dict, *args, **kwargs)
        if not sessions.THREAD.is_unobserved:
            link.current().ran()
        return result
    return run.steps.run(
        RunCall(session, fetches, feed_dict or {}, lambda *given: original(session, *given, *args, **kwargs))
    )


def _make_callable(
    scope: ProtectionScope,
    original: Original,
    session: Any,
    fetches: Any,
    feed_list: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    stock = original(session, fetches, feed_list, *args, **kwargs)

    def call(*values: Any, **options: Any) -> Any:
        if SESSIONS.scope is None or _run_of(session) is None or len(values) != len(feed_list or ()):
            return stock(*values, **options)
        return session.run(fetches, dict(zip(feed_list or (), values)), **options)

    return call if _run_of(session) else stock


def _make_callable_from_options(scope: ProtectionScope, original: Original, session: Any, options: Any) -> Any:
    """Keras runs its steps through these."""
    stock = original(session, options)
    if _run_of(session) is None or options.feed_devices or options.fetch_devices:
        return stock
    callables = Callables(session, options, lambda changed: original(session, changed))

    def call(*values: Any, **keywords: Any) -> Any:
        run = _run_of(session) if SESSIONS.scope else None
        return stock(*values, **keywords) if run is None else run.steps.run(callables.call(values, keywords))[0]

    return call


def _close(scope: ProtectionScope, original: Original, session: Any) -> Any:
    run = Run.of(sessions.graph_of(session))
    try:
        if run and run.is_block and scope.is_block:
            scope.custom_loop.leave_session(session)
        elif run and run.mode == "train":
            link.current().left_loop()
    finally:
        original(session)


def _recoverable(scope: ProtectionScope, original: Original, coordinated: Any) -> Any:
    graph, creator = tf.get_default_graph(), sessions.Creator(coordinated)
    run, call = Run.of(graph), TrainingCall.of(graph)
    if run is not None and not run.is_block:
        watch = call.watch if call else attached(graph, CallWatch)
        if watch:
            watch.use_hooks(creator.hooks)
        if call:
            call.use_hooks(creator.hooks)
        return RecoveringSession(run, creator, call, watch)
    if not scope.is_block:
        return original(coordinated)
    saver_hooks = sessions.SaverHook.among(creator.hooks)
    resumes_training = creator.checkpoint_dir and graph.get_collection(tf.GraphKeys.TRAIN_OP)
    if saver_hooks or creator.is_worker or resumes_training or trains_in_lockstep(graph):
        return _training_session(scope, graph, creator, saver_hooks)
    scope.custom_loop.run.attach(graph)
    return RecoveringSession(scope.custom_loop.run, creator)


def _training_session(
    scope: ProtectionScope, graph: Any, creator: sessions.Creator, saver_hooks: List[sessions.SaverHook]
) -> Any:
    """For a ``MonitoredTrainingSession`` of the user's own."""
    restores_from = os.fsdecode(creator.checkpoint_dir) if creator.checkpoint_dir else None
    directory = restores_from or (saver_hooks[0].directory if saver_hooks else scope.custom_loop.ledger.model_dir or "")
    role = Role.in_cluster(is_chief=not creator.is_worker, is_saving=bool(saver_hooks))
    is_saving = bool(saver_hooks and restores_from)
    loop = Loop(restores=is_saving or creator.is_worker, is_alone=not creator.is_remote)
    call = TrainingCall(scope.policy, directory, role, is_saving, loop)
    call.attach(graph)
    call.watch.use_hooks(creator.hooks)
    call.use_hooks(creator.hooks)

    def on_close(error: Optional[BaseException]) -> None:
        try:
            scope.reports.append(call.end(error))
        finally:
            call.run.detach(graph)

    call.start()
    try:
        stop = sessions.StopHook.among(creator.hooks)
        plan = call.plan(stop.num_steps, None if stop.num_steps else stop.last_step) if stop else call.plan(None, None)
        if stop and call.run.link.relaunched and plan.target is not None:
            stop.last_step = plan.target
        return RecoveringSession(call.run, creator, call, call.watch, on_close)
    except BaseException as error:
        on_close(error)
        raise


def _prepare(scope: ProtectionScope, original: Original, manager: Any, *args: Any, **kwargs: Any) -> Any:
    loop = getattr(TrainingCall.of(sessions.graph_of(manager)), "slim_loop", None)
    if loop is None:
        return original(manager, *args, **kwargs)
    return loop.create_session(lambda: original(manager, *args, **kwargs))


def _record_iterator(scope: ProtectionScope, original: Original, path: Any, options: Any = None) -> Any:
    """The last record of an event file is often still being written."""
    stock = original(path, options)
    if not scope.policy.guard_input or "tfevents" in os.fsdecode(path):
        return stock
    return scope.record_iterators.records(os.fsdecode(path), stock)


def _gradient(scope: ProtectionScope, original: Original, *args: Any, **kwargs: Any) -> Any:
    if scope.is_block and not (scope.calls or scope.has_met_eager_training) and executing_eagerly():
        scope.has_met_eager_training = True
        LOGGER.warning("This training runs eagerly, so it is not protected. Only graph mode is, in a Session.")
    return original(*args, **kwargs)


def _replacements() -> List[Replacement]:
    found = [
        Replacement(tf.Session, "__init__", _construct),
        Replacement(tf.InteractiveSession, "__init__", _construct),
        Replacement(sessions.BaseSession, "run", _run),
        Replacement(sessions.BaseSession, "make_callable", _make_callable),
        Replacement(*sessions.RECOVERABLE_SESSION, _recoverable),
        Replacement(tf.train.SessionManager, "prepare_session", _prepare),
        Replacement(tf.train.SessionManager, "wait_for_session", _prepare),
        Replacement(sessions.BaseSession, "close", _close),
        *(Replacement(*name, _make_callable_from_options) for name in sessions.CALLABLE_FROM_OPTIONS),
        *(Replacement(*name, _record_iterator) for name in savers.record_iterators()),
        *(Replacement(*name, _gradient) for name in sessions.TAPE_GRADIENT),
        *saves.replacements(),
        *lookups.replacements(),
        *threads.replacements(),
        *renames.replacements(),
    ]
    if datasets.SUPPORTED:
        found += [Replacement(*name, saved_iterator) for name in datasets.iterator_serializers()]
        found += [Replacement(*name, checkpoint_attribute) for name in savers.object_methods("Checkpoint.__setattr__")]
    return found


#: These find their run by the graph, so they are put in for all threads.
SESSIONS: Patch[ProtectionScope] = Patch(_replacements)


def scope_for_call(policy: Optional[Policy]) -> ProtectionScope:
    """The scope of one wrapped call. Inside a ``protect()`` block, that gives the default policy."""
    outer = SESSIONS.scope
    if outer is None or not outer.is_block:
        return ProtectionScope(resolve(policy))
    return outer.for_call(policy and resolve(policy))
