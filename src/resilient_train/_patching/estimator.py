"""Protects the methods of ``Estimator``."""

import contextlib
import inspect
import os
from typing import Any, Callable, Dict, Iterator, List

from resilient_train._checkpoints.save_restore import wrong_prefix
from resilient_train._errors import EvaluationError, ResilientTrainError
from resilient_train._input.context import GraphInputs
from resilient_train._patching import exporters, inputs, trial
from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._patching.scope import ProtectionScope
from resilient_train._patching.sessions import SESSIONS
from resilient_train._retry import failing_first
from resilient_train._roles import Role
from resilient_train._supervisor import link
from resilient_train._supervisor.crash_notes import has_crashed_before
from resilient_train._text import counted, describe_error
from resilient_train._tf import eager_runtime, estimators, tf
from resilient_train._tf.attached import attach
from resilient_train._tf.core import estimator_api, outermost_graph
from resilient_train._tf.input_graphs import InputGraph
from resilient_train._training.call import TrainingCall
from resilient_train._training.call_watch import CallWatch
from resilient_train._training.loop import Loop
from resilient_train._training.run import Run
from resilient_train._training.summaries import write_skipped


def _named(original: Original, *args: Any, **kwargs: Any) -> Dict[str, Any]:
    arguments = dict(inspect.signature(original).bind(*args, **kwargs).arguments)
    del arguments["self"]
    return arguments


def _call(
    scope: ProtectionScope,
    run: Run,
    on_graph: Callable[[Any], None],
    original: Original,
    estimator: Any,
    arguments: Dict[str, Any],
) -> Any:
    """The stock call, with a guarded input. ``on_graph`` gives its graph to ``run``."""
    input_fn = inputs.guarded(arguments["input_fn"], before=lambda: on_graph(outermost_graph()))
    guarded = dict(arguments, input_fn=input_fn)

    def call() -> Any:
        try:
            return original(estimator, **guarded)
        except tf.errors.InternalError as error:
            if not (eager_runtime.is_unstarted() and not run.outcome.steps_done and run.recovery.will_retry(error)):
                raise
            start = failing_first(error, eager_runtime.start)  # Tracing has met a busy GPU, before there was a session.
        run.recovery.call(start)
        run.recovery.retrier.reset_attempts()
        return original(estimator, **guarded)

    with _inside(scope, run):
        return call()


@contextlib.contextmanager
def _inside(scope: ProtectionScope, run: Run) -> Iterator[None]:
    """Building the graph may take any time. Sessions, steps and saves say for themselves what they are."""
    scope.calls.append(run)
    try:
        with run.link.activity("waiting"), inputs.guarding(None), SESSIONS.active(scope, all_threads=True):
            yield
    finally:
        scope.calls.pop()


def _watch(watch: CallWatch, run: Run, estimator: Any, arguments: Dict[str, Any]) -> None:
    def why_endless() -> str:
        found = trial.input_graph(estimator, arguments["input_fn"], "train")
        return found.why_endless() if found and not found.runs_python else ""

    def check_ends(graph: Any) -> None:
        with contextlib.suppress(ValueError):  # A graph of 2 GB has no definition.
            if InputGraph(graph).may_be_endless:
                found = trial.input_graph(estimator, arguments["input_fn"], "eval")
                trial.check_ends(found, bool(watch.own_hooks), lambda: run.ledger)

    if run.mode == "train":
        watch.why_endless, watch.warm_start = why_endless, estimators.warm_start_path(estimator)
    elif arguments.get("steps") is None:
        watch.check_ends = check_ends


def _train(scope: ProtectionScope, original: Original, estimator: Any, *args: Any, **kwargs: Any) -> Any:
    arguments, config = _named(original, estimator, *args, **kwargs), estimator.config
    steps, max_steps = arguments.get("steps"), arguments.get("max_steps")
    if None not in (steps, max_steps) or any(count is not None and count <= 0 for count in (steps, max_steps)):
        return original(estimator, **arguments)  # It says what is wrong.
    is_alone = not config.master and config.num_worker_replicas <= 1
    loop = Loop(ends_by_global_step=True, restores=True, is_alone=is_alone)
    call = TrainingCall(scope.policy, os.fsdecode(estimator.model_dir), Role.of_config(config), config.is_chief, loop)
    run = call.run
    with call.running(scope.reports.append):
        for notify in scope.on_training:
            notify(call)
        _check_warm_start(run, estimator)
        plan = call.plan(steps, max_steps)
        while scope.before_graph:
            scope.before_graph.pop()(run)
        if not plan.done:
            if run.link.relaunched and steps is not None and plan.target is not None:
                arguments.update(steps=None, max_steps=plan.target)
            _watch(call.watch, run, estimator, arguments)
            _call(scope, run, call.attach, original, estimator, arguments)
        elif plan.was_cut_short:
            with _inside(scope, run):
                estimators.evaluate_last_checkpoint(arguments.get("saving_listeners"), run.outcome.step or 0)
    return estimator


def _check_warm_start(run: Run, estimator: Any) -> None:
    source = estimators.warm_start_path(estimator)
    error = wrong_prefix(source) if source else None
    if error:
        raise error
    if run.selector:
        run.selector.external += [source] if source else []
        run.selector.keep = estimator.config.keep_checkpoint_max


def _evaluate(scope: ProtectionScope, original: Original, estimator: Any, *args: Any, **kwargs: Any) -> Any:
    arguments = _named(original, estimator, *args, **kwargs)
    return _between_calls(scope, estimator, "evaluate", lambda: _evaluation(scope, original, estimator, arguments))


def _between_calls(scope: ProtectionScope, estimator: Any, name: str, action: Callable[[], Any]) -> Any:
    return (
        action()
        if scope.calls or scope.is_serving
        else link.current().journaled(os.fsdecode(estimator.model_dir), name, action)
    )


def _evaluation(scope: ProtectionScope, original: Original, estimator: Any, arguments: Dict[str, Any]) -> Any:
    training = scope.calls[-1] if scope.calls else None
    ledger = scope.ledger_for(estimator)
    run = Run(scope.policy, ledger, "eval", Loop(ends_by_global_step=True, restores=True))
    watch = CallWatch(run)
    run.loop = run.loop._replace(before_first_step=watch.begin)
    run.preemption.outer = training.preemption.answer if training else None
    _watch(watch, run, estimator, arguments)

    def on_graph(graph: Any) -> None:
        run.attach(graph)
        attach(graph, CallWatch, watch)

    try:
        with run.link.activity("evaluating"):
            metrics = _call(scope, run, on_graph, original, estimator, arguments)
        run.context.skips.end_of_run()
    except Exception as error:
        run.link.failed(error)
        if training is None:
            raise
        _name_evaluation(error)
        raise
    finally:
        ledger.flush()
    metrics = _with_skips(run, metrics, arguments.get("name"))
    if "skipped_examples" in metrics:
        write_skipped(ledger, estimators.evaluation_directory(estimator, arguments.get("name")), metrics)
    return metrics


def _name_evaluation(error: Exception) -> None:
    preface = "It is evaluation that failed, not training. The trained checkpoints are untouched. "
    if not isinstance(error, ResilientTrainError):
        raise EvaluationError(preface + describe_error(error)) from error
    error.args = (preface + str(error),)


def _with_skips(run: Run, metrics: Dict[str, Any], name: Any) -> Dict[str, Any]:
    """The metrics of a healthy evaluation are TensorFlow's own, with no key added."""
    budget = run.context.skips.budget
    step = int(metrics.get(tf.GraphKeys.GLOBAL_STEP, 0))
    skipped, files = budget.distinct_examples, len(budget.unreadable_files)
    run.ledger.record("evaluated", "", step=step, name=name, skipped_examples=skipped)
    if not run.outcome.steps_done:
        run.ledger.warn_once("The input of the evaluation gave no example, so its metrics mean nothing.")
    if skipped or files:
        run.ledger.record(
            "warning",
            "The metrics of step {:,} leave out {}{}. To stop instead, set Policy.strict_eval.".format(
                step, counted(skipped, "bad example"), " and " + counted(files, "unreadable file") if files else ""
            ),
        )
    return dict(metrics, skipped_examples=skipped) if skipped else metrics


@contextlib.contextmanager
def _stock() -> Iterator[None]:
    with inputs.guarding(None), SESSIONS.active(None):
        yield


def _predict(scope: ProtectionScope, original: Original, estimator: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
    """Its outputs must line up with its inputs, so nothing is skipped and nothing is repeated."""
    arguments = _named(original, estimator, *args, **kwargs)
    if link.current().supervised and not (scope.calls or arguments.get("checkpoint_path")):
        arguments["checkpoint_path"] = (
            estimator.latest_checkpoint()
        )  # In a relaunch, the one that it was the first time.
    stack = contextlib.ExitStack()
    if has_crashed_before():  # Guards can name the example, which is worth their cost now.
        arguments["input_fn"] = inputs.guarded(
            arguments["input_fn"],
            policy=scope.policy,
            before=lambda: stack.enter_context(GraphInputs.of_graph().real_errors()),
        )
    with stack, contextlib.closing(original(estimator, **arguments)) as predictions:
        with _stock():  # The graph and the session are made for the first.
            first = [prediction for _, prediction in zip(range(1), predictions)]
        yield from first
        yield from predictions


def _export(scope: ProtectionScope, original: Original, estimator: Any, *args: Any, **kwargs: Any) -> Any:
    def export() -> Any:
        with link.current().activity("saving"), _stock():
            return original(estimator, *args, **kwargs)

    return _between_calls(scope, estimator, "export", export)


def _serve(scope: ProtectionScope, original: Original, executor: Any) -> Any:
    """A parameter server or an evaluator never trains, so only this tells its supervisor the model directory."""
    estimator = estimators.estimator_of(executor)
    link.current().enter(os.fsdecode(estimator.model_dir), str(Role.of_config(estimator.config)))
    scope.is_serving = True
    try:
        with link.current().activity("waiting"):
            return original(executor) if original.__name__ == "run_ps" else _evaluate_in_turn(scope, original, executor)
    finally:
        scope.is_serving = False


def _evaluate_in_turn(scope: ProtectionScope, original: Original, executor: Any) -> Any:
    estimator = estimators.estimator_of(executor)
    spec = estimators.evaluation_of(executor)
    if original.__name__ == "run_evaluator":
        trial.check_evaluation(estimator, spec, lambda: scope.ledger_for(estimator))
    else:
        scope.before_graph.append(lambda run: trial.check_evaluation(estimator, spec, lambda: run.ledger))
    try:
        result = original(executor)
    finally:
        scope.before_graph.clear()
    return _between_calls(scope, estimator, "train_and_evaluate", lambda: result)


def _replacements() -> List[Replacement]:
    estimator = estimator_api().Estimator
    methods: Dict[str, Original] = {"train": _train, "evaluate": _evaluate, "predict": _predict}
    methods.update(dict.fromkeys(["export_savedmodel", "export_saved_model", "_export_all_saved_models"], _export))
    executor = estimators.executor_class()
    tasks = {"run_ps": _serve, "run_evaluator": _serve, "run_local": _evaluate_in_turn, "run_master": _evaluate_in_turn}
    return [*(Replacement(executor, *task) for task in tasks.items()), *exporters.replacements()] + [
        Replacement(owner, name, replacement)
        for owner in estimator.__mro__
        for name, replacement in methods.items()
        if name in vars(owner) and (owner is estimator or name not in vars(estimator))
    ]


ESTIMATOR: Patch[ProtectionScope] = Patch(_replacements)
