"""Protects the exporters of ``train_and_evaluate``."""

import contextlib
import functools
import inspect
import os
from typing import Any, Dict, List, Optional

from resilient_train._checkpoints.verify import verify
from resilient_train._errors import EvaluationError, ResilientTrainError
from resilient_train._files import join
from resilient_train._patching.patch import Original, Replacement
from resilient_train._patching.scope import ProtectionScope
from resilient_train._supervisor import link
from resilient_train._text import describe_error, printable
from resilient_train._tf import estimators, tf
from resilient_train._tf.core import estimator_api
from resilient_train._user_files import file_system

Result = Dict[str, float]


def _export_all(
    scope: ProtectionScope, original: Original, evaluator: Any, result: Any, *args: Any, **kwargs: Any
) -> Any:
    try:
        with link.current().activity("saving"):
            return original(evaluator, result, *args, **kwargs)
    except (ResilientTrainError, tf.errors.AbortedError, tf.errors.UnavailableError):
        raise
    except Exception as error:
        exporter = estimators.failed_exporter(error)
        raise EvaluationError(
            "It is the exporter {} that failed, on {}, not training or the evaluation. The trained checkpoints are "
            "untouched. {}".format(
                printable(repr(getattr(exporter, "name", exporter))),
                printable(os.fsdecode(result.checkpoint_path)),
                describe_error(error),
            )
        ) from error


def _export_best(scope: ProtectionScope, original: Original, exporter: Any, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(original).bind(exporter, *args, **kwargs).arguments
    best, estimator = estimators.BestExporter(exporter), given["estimator"]
    if best.event_file_pattern and not best.has_history(estimator):
        pattern = join(os.fsdecode(estimator.model_dir), best.event_file_pattern)
        step = int(given["eval_result"].get(tf.GraphKeys.GLOBAL_STEP, 0))
        if link.current().relaunched or not _can_read(scope, best, exporter.name, pattern, estimator):
            _recall(best, estimator, _results(pattern), step, _exported_step(os.fsdecode(given["export_path"])))
    exported, directory = original(exporter, *args, **kwargs), os.fsdecode(given["export_path"])
    if exported is None and not any(map(str.isdigit, file_system(directory).listdir(directory))):
        scope.ledger_for(estimator).warn_once(
            "The exporter {} has exported nothing so far: it exports only a result that is better than an earlier one. "
            "To have a model in any case, add a FinalExporter.".format(printable(repr(exporter.name)))
        )
    return exported


def _can_read(scope: ProtectionScope, best: estimators.BestExporter, name: str, pattern: str, estimator: Any) -> bool:
    """TensorFlow fails on an event that is cut short, or that holds only some other score."""
    for path in tf.gfile.Glob(pattern):
        try:
            best.read_history(path)
        except Exception as error:
            scope.ledger_for(estimator).warn_once(
                "The exporter {} failed on the event file {}, in which it looks for the best result so far. {}\nIt "
                "goes on with the intact events, taking those of one step as one result.".format(
                    printable(repr(name)), printable(path), describe_error(error)
                )
            )
            return False
    return True


def _recall(
    best: estimators.BestExporter, estimator: Any, results: Dict[int, Result], step: int, exported: Optional[int]
) -> None:
    """Gives the exporter what it would remember had it never been stopped: the last result that it exported."""
    if exported in results:
        known = [results[exported]]
    elif exported is None and best.exports_first_result:
        known = []
    else:
        known = [results[at] for at in sorted(results) if at < step and "loss" in results[at]]

    def better(one: Result, other: Result) -> Result:
        return other if best.is_better(best_eval_result=one, current_eval_result=other) else one

    best.set_history(estimator, functools.reduce(better, known) if known else None, exported is not None)


def _results(pattern: str) -> Dict[int, Result]:
    results: Dict[int, Result] = {}
    for path in sorted(tf.gfile.Glob(pattern)):
        with contextlib.suppress(tf.errors.DataLossError):  # Its writer was killed.
            for event in tf.train.summary_iterator(path):
                for value in event.summary.value:
                    if value.HasField("simple_value"):
                        results.setdefault(event.step, {})[value.tag] = value.simple_value
    return results


def _exported_step(directory: str) -> Optional[int]:
    names = sorted(filter(str.isdigit, file_system(directory).listdir(directory)), key=int)
    return verify(join(directory, names[-1], "variables", "variables"), deep=False).step if names else None


def replacements() -> List[Replacement]:
    best = getattr(estimator_api(), "BestExporter", None)
    found = [Replacement(*name, _export_all) for name in estimators.export_methods()]
    return found + ([Replacement(best, "export", _export_best)] if best else [])
