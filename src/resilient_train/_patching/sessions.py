"""Protects the creation of sessions, their runs, and ``MonitoredSession``."""

import os
from typing import Any, Callable, List, Optional

from resilient_train._diagnosis import Phase
from resilient_train._input.context import InputContext
from resilient_train._patching import lookups, renames, saves, threads
from resilient_train._patching.datasets import IteratorIsSaved
from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._patching.scope import ProtectionScope
from resilient_train._policy import Policy, resolve
from resilient_train._roles import Role
from resilient_train._supervisor import link
from resilient_train._tf import datasets, savers, sessions, tf
from resilient_train._training import session_creation
from resilient_train._training.call_watch import CallWatch
from resilient_train._training.custom_loop import CustomLoopRun
from resilient_train._training.monitored_session import RecoveringSession
from resilient_train._training.ranks import new_training_run, trains_in_lockstep
from resilient_train._training.record_iterator import RecordReader
from resilient_train._training.run import Run
from resilient_train._training.training_run import TrainingRun


def _construct(
    scope: ProtectionScope, original: Original, session: Any, target: str = "", graph: Any = None, config: Any = None
) -> None:
    run = scope.run_of(graph)
    if isinstance(run, CustomLoopRun):
        run.leave_session()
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


def _run(
    scope: ProtectionScope,
    original: Original,
    session: Any,
    fetches: Any,
    feed_dict: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    return _observed(scope, session, fetches, feed_dict, lambda: original(session, fetches, feed_dict, *args, **kwargs))


def _observed(scope: ProtectionScope, session: Any, fetches: Any, feed_dict: Any, action: Callable[[], Any]) -> Any:
    run, loop = Run.of(session.graph), scope.loop_of(session.graph)
    if loop:
        result = loop.run_session(session, fetches, feed_dict, action)
    elif run:
        result = CallWatch.of(session.graph).run_session(run, session, fetches, feed_dict, action)
    else:
        result = action()
    link.current().ran()
    return result


def _make_callable(scope: ProtectionScope, original: Original, session: Any, *args: Any, **kwargs: Any) -> Any:
    """One that trains is a step like any other."""
    stock, loop = original(session, *args, **kwargs), scope.loop_of(session.graph)
    fetches = savers.fetches_of_callable(args[0] if args else kwargs.get("fetches"))
    if loop is None or not loop.is_step(session, fetches):
        return stock

    def step(*values: Any, **options: Any) -> Any:
        if SESSIONS.scope is None:
            return stock(*values, **options)
        return _observed(scope, session, fetches, None, lambda: stock(*values, **options))

    return step


def _close(scope: ProtectionScope, original: Original, session: Any) -> Any:
    graph = sessions.graph_of(session)
    loop = scope.loop_of(graph)
    try:
        if loop:
            loop.leave_session(session)
        elif isinstance(Run.of(graph), TrainingRun):
            link.current().left_loop()
    finally:
        original(session)


def _recoverable(scope: ProtectionScope, original: Original, coordinated: Any) -> Any:
    graph, creator = tf.get_default_graph(), sessions.Creator(coordinated)
    run = Run.of(graph)
    CallWatch.of(graph).use_hooks(creator.hooks)
    on_close: Callable[[Optional[BaseException]], Any] = lambda error: None  # noqa: E731
    if run is not None and not isinstance(run, CustomLoopRun):
        if isinstance(run, TrainingRun):
            run.use_saver_hooks(creator.hooks)
        return RecoveringSession(run, creator, on_close)
    if not scope.is_block:
        return original(coordinated)

    savers = sessions.SaverHook.among(creator.hooks)
    resumes_training = creator.checkpoint_dir and graph.get_collection(tf.GraphKeys.TRAIN_OP)
    if savers or creator.is_worker or resumes_training or trains_in_lockstep(graph):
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
    run = new_training_run(
        scope.policy, directory, role, bool(savers and restores_from), is_alone=not creator.is_remote
    )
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


def _record_iterator(scope: ProtectionScope, original: Original, path: Any, options: Any = None) -> Any:
    """The last record of an event file is often still being written."""
    stock = original(path, options)
    if not scope.policy.guard_input or "tfevents" in os.fsdecode(path):
        return stock
    return RecordReader(scope.record_iterators, os.fsdecode(path), scope.policy, lambda: scope.ledger).records(stock)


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
        Replacement(sessions.BaseSession, "close", _close),
        *(Replacement(*name, _make_callable) for name in savers.callable_makers()),
        *(Replacement(*name, _record_iterator) for name in savers.record_iterators()),
        *saves.replacements(),
        *lookups.replacements(),
        *threads.replacements(),
        *renames.replacements(),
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
