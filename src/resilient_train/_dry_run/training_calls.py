"""Takes the place of a script's first training call, and ends the script if it would train or save in another way."""

import contextlib
import inspect
import traceback
from typing import Any, Callable, List, NoReturn, Optional, Sequence

from resilient_train._dry_run import no_writes
from resilient_train._dry_run.drain import Drain, Input
from resilient_train._dry_run.one_pass import ONE_PASS
from resilient_train._dry_run.reporter import Reporter
from resilient_train._dry_run.scratch import Scratch
from resilient_train._errors import ResilientTrainError, TensorFlowMissingError, UsageError
from resilient_train._input.context import GraphInputs
from resilient_train._input.queue_runner import guard_runner
from resilient_train._patching import inputs
from resilient_train._patching.estimator import ESTIMATOR
from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._patching.sessions import SESSIONS
from resilient_train._policy import Policy
from resilient_train._text import describe_error
from resilient_train._tf import dry_run, estimators, graphs, sessions, tf
from resilient_train._tf.core import estimator_api, executing_eagerly

_OTHER_LOOP = (
    "The script {} before it comes to Estimator.train, train_and_evaluate or slim.learning.train, so it was ended "
    "there. A dry run needs one of those calls. To check its files, use `resilient-train check`."
)


class TrainingCalls:
    """Puts the patches of a dry run in place, once the script has imported TensorFlow."""

    def __init__(self, stack: contextlib.ExitStack, reporter: Reporter) -> None:
        self._stack, self._reporter = stack, reporter
        self._slims: List[Any] = []
        stack.enter_context(ONE_PASS.active(self, all_threads=True))
        stack.enter_context(Patch[Scratch](_writers).active(no_writes.FILES.scope, all_threads=True))
        stack.enter_context(Patch[Reporter](_other_loops).active(reporter, all_threads=True))
        with contextlib.suppress(TensorFlowMissingError):
            stack.enter_context(_ESTIMATOR.active(reporter, all_threads=True))

    def add_slim(self, learning: Any) -> None:
        if learning not in self._slims:
            self._slims.append(learning)
            patch: Patch[Reporter] = Patch(lambda: [Replacement(learning, "train", _slim_train)])
            self._stack.enter_context(patch.active(self._reporter, all_threads=True))


def _policy() -> Policy:
    """That of the command line, or of the script's own ``rt.train`` or ``protect()``."""
    scope = ESTIMATOR.scope or SESSIONS.scope
    return (scope.policy if scope else Policy()).replace(guard_input=True)


def _read(reporter: Reporter, trainer: str, model_dir: Any, graph: Any, build: Callable[[], Input]) -> NoReturn:
    reporter.begin(trainer)
    refusal = ""
    try:
        with graph.as_default(), SESSIONS.active(None, all_threads=True):
            GraphInputs.of_graph(model_dir=reporter.directory)
            source = build()
            with inputs.guarding(None, all_threads=True):
                Drain(source, reporter).run()
    except UsageError as error:
        refusal = str(error)
    except Exception as error:
        if not isinstance(error, (ResilientTrainError, tf.errors.OpError)):
            traceback.print_exc()
        reporter.add("input_stops", describe_error(error).replace("\n", " "))
    if model_dir and no_writes.FILES.scope:
        no_writes.FILES.scope.take_back(model_dir)
    reporter.end(refusal)


def _estimator_input(
    reporter: Reporter, estimator: Any, input_fn: Any, hooks: Optional[Sequence[Any]], steps: Optional[int]
) -> NoReturn:
    policy = _policy()

    def build() -> Input:
        with inputs.guarding(None):
            tensors, own_hooks = dry_run.training_input(estimator, inputs.guarded(input_fn, policy=policy))
        for hook in own_hooks:
            hook.begin()

        def start(session: Any, coordinator: Any) -> None:
            for hook in own_hooks:
                hook.after_create_session(session, coordinator)

        def start_by_script(session: Any, coordinator: Any) -> None:
            for hook in hooks or ():
                if not type(hook).__module__.startswith(("tensorflow", "resilient_train")):
                    with contextlib.suppress(Exception):
                        hook.begin()
                        hook.after_create_session(session, coordinator)

        parts = (getattr(each, "values", each) for each in graphs.flat_fetches(tensors))
        fetches = [each for each in parts if isinstance(each, tf.Tensor)]
        return Input(fetches, steps, estimator.config.session_config, start, start_by_script)

    _read(reporter, "an Estimator", estimator.model_dir, tf.Graph(), build)


def _train(reporter: Reporter, original: Original, estimator: Any, *args: Any, **kwargs: Any) -> NoReturn:
    given = inspect.signature(original).bind(estimator, *args, **kwargs).arguments
    steps = given.get("max_steps") or given.get("steps")
    _estimator_input(reporter, estimator, given["input_fn"], given.get("hooks"), steps)


def _train_and_evaluate(reporter: Reporter, original: Original, executor: Any) -> NoReturn:
    """In any task of a cluster, before it starts a server."""
    spec = dry_run.train_spec_of(executor)
    _estimator_input(reporter, estimators.estimator_of(executor), spec.input_fn, spec.hooks, spec.max_steps)


def _slim_train(reporter: Reporter, original: Original, *args: Any, **kwargs: Any) -> NoReturn:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    graph = given.get("graph") or tf.get_default_graph()

    def start(session: Any, coordinator: Any) -> None:
        for op in (given.get("init_op"), given.get("local_init_op")):
            if isinstance(op, (tf.Operation, tf.Tensor)):
                session.run(op, given.get("init_feed_dict"))

    def build() -> Input:
        graphs.unfinalize(graph)
        for runner in graph.get_collection(tf.GraphKeys.QUEUE_RUNNERS):
            guard_runner(GraphInputs.of_graph(), runner)
        needed = graphs.ops_before(graphs.ops_of(graph, graphs.flat_fetches(given["train_op"])), graphs.is_input_op)
        input_ops = sorted(filter(graphs.is_input_op, needed), key=lambda op: op.name)
        if not input_ops or any(map(graphs.in_control_flow, input_ops)):
            raise UsageError("The train_op takes its input from no queue or iterator that can be read on its own.")
        init_fn = given.get("init_fn") or (lambda session: None)
        return Input(
            [tensor for op in input_ops for tensor in op.outputs],
            given.get("number_of_steps"),
            given.get("session_config"),
            start,
            lambda session, coordinator: init_fn(session),
            given.get("init_feed_dict"),
        )

    _read(reporter, "Slim", given.get("logdir"), graph, build)


def _refusal(what: str) -> Original:
    return lambda reporter, *args, **kwargs: reporter.end(_OTHER_LOOP.format(what))


def _run(reporter: Reporter, original: Original, session: Any, fetches: Any, *args: Any, **kwargs: Any) -> Any:
    if SESSIONS.scope is not None:  # It is None while the input is read.
        ops = graphs.ops_of(session.graph, graphs.flat_fetches(fetches))
        if any(map(dry_run.is_update, graphs.ops_before(ops, graphs.is_input_op))):
            reporter.end(_OTHER_LOOP.format("trains in a loop of its own"))
    return original(session, fetches, *args, **kwargs)


def _callable(reporter: Reporter, original: Original, session: Any, options: Any) -> Any:
    """As Keras runs a graph."""
    ops = graphs.ops_of(session.graph, [*options.fetch, *options.target])
    if SESSIONS.scope is not None and any(map(dry_run.is_update, graphs.ops_before(ops, graphs.is_input_op))):
        reporter.end(_OTHER_LOOP.format("trains in a loop of its own"))
    return original(session, options)


def _gradient(reporter: Reporter, original: Original, *args: Any, **kwargs: Any) -> Any:
    if executing_eagerly():
        reporter.end(_OTHER_LOOP.format("trains eagerly"))
    return original(*args, **kwargs)


def _other_loops() -> List[Replacement]:
    return [
        Replacement(sessions.BaseSession, "run", _run),
        *[Replacement(*name, _callable) for name in dry_run.callable_makers()],
        *[Replacement(tape, "gradient", _gradient) for tape in dry_run.gradient_tape_classes()],
        *[Replacement(*name, _refusal("saves a checkpoint")) for name in dry_run.checkpoint_writers()],
        Replacement(tf.train.CheckpointSaverHook, "begin", _refusal("starts a session that saves checkpoints")),
        Replacement(tf.train.Supervisor, "__init__", _refusal("starts a Supervisor")),
    ]


def _writers() -> List[Replacement]:
    def written(scope: Scratch, path: Any, _: Any) -> Any:
        return no_writes.opened_by_tensorflow(scope, path, "w")

    jobs: Any = {"copy": no_writes.diverted(1, written, no_writes.TARGET), "rename": no_writes.move}
    jobs.update(rmtree=no_writes.delete, remove=no_writes.delete)
    jobs.update(mkdir=no_writes.make_directory, makedirs=no_writes.make_directory)
    summaries = no_writes.diverted(1, lambda scope, path, _: scope.elsewhere(path))
    return [
        *[Replacement(*name, jobs[job]) for job in jobs for name in dry_run.file_functions(job)],
        Replacement(dry_run.file_io().FileIO, "__init__", no_writes.diverted(1, no_writes.opened_by_tensorflow)),
        Replacement(tf.python_io.TFRecordWriter, "__init__", no_writes.diverted(1, written)),
        Replacement(dry_run.event_writer_class(), "__init__", summaries),
    ]


_ESTIMATOR: Patch[Reporter] = Patch(
    lambda: [
        Replacement(estimator_api().Estimator, "train", _train),
        Replacement(estimator_api().Estimator, "evaluate", _refusal("evaluates")),
        Replacement(estimators.executor_class(), "run", _train_and_evaluate),
    ]
)
