"""The private parts of ``tf.estimator``."""

import os
import sys
import traceback
from typing import Any, Callable, List, Optional, Tuple

from resilient_train._tf.core import estimator_api, tf


def executor_class() -> Any:
    """What ``train_and_evaluate`` runs each task of a cluster with."""
    return sys.modules[estimator_api().TrainSpec.__module__]._TrainingExecutor


def estimator_of(executor: Any) -> Any:
    return executor._estimator


def warm_start_path(estimator: Any) -> Optional[str]:
    source = getattr(getattr(estimator, "_warm_start_settings", None), "ckpt_to_initialize_from", None)
    return os.fsdecode(source) if source else None


def evaluation_of(executor: Any) -> Any:
    """Its ``EvalSpec``."""
    return executor._eval_spec


def evaluation_directory(estimator: Any, name: Optional[str]) -> str:
    return os.path.join(os.fsdecode(estimator.model_dir), "eval_" + name if name else "eval")


def build_input(estimator: Any, input_fn: Any, mode: str) -> None:
    """In the default graph, as the Estimator would."""
    result = estimator._call_input_fn(input_fn, mode)
    if hasattr(result, "make_initializable_iterator"):
        result.make_initializable_iterator()
    elif hasattr(result, "element_spec"):
        tf.data.make_initializable_iterator(result)


def export_inputs(exporter: Any) -> Tuple[Any, List[str]]:
    """The ``serving_input_receiver_fn`` and the extra assets of one of TensorFlow's own exporters."""
    inner = getattr(exporter, "_saved_model_exporter", exporter)
    assets = getattr(inner, "_assets_extra", None) or {}
    return getattr(inner, "_serving_input_receiver_fn", None), [os.fsdecode(path) for path in assets.values()]


def export_methods() -> List[Tuple[Any, str]]:
    """The method that calls each exporter after an evaluation."""
    evaluator = executor_class()._Evaluator
    return [(evaluator, "_export_eval_result")] * hasattr(evaluator, "_export_eval_result")


def failed_exporter(error: BaseException) -> Any:
    """The exporter that the method above was calling."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return next((f.f_locals.get("exporter") for f in frames if f.f_code.co_name == "_export_eval_result"), None)


def evaluate_last_checkpoint(listeners: Any, step: int) -> None:
    """Does what ``train_and_evaluate`` does after the last save: the evaluation, and the final export."""
    for listener in listeners or ():
        if type(listener).__name__ == "_NewCheckpointListenerForEvaluate":
            listener.begin()
            listener._evaluate(step)


class BestExporter:
    """What one remembers. It reads that from the evaluation's event files when it is first called."""

    def __init__(self, exporter: Any) -> None:
        self._exporter = exporter
        self.event_file_pattern: Optional[str] = exporter._event_file_pattern
        self.is_better: Callable[..., bool] = exporter._compare_fn

    def has_history(self, estimator: Any) -> bool:
        return self._exporter._model_dir == estimator.model_dir

    def read_history(self, pattern: str) -> Any:
        """The best result, as TensorFlow finds it."""
        return self._exporter._get_best_eval_result(pattern)

    def set_history(self, estimator: Any, best: Any, has_exported: bool) -> None:
        self._exporter._model_dir, self._exporter._best_eval_result = estimator.model_dir, best
        if has_exported and hasattr(self._exporter, "_has_exported"):
            self._exporter._has_exported = True

    @property
    def exports_first_result(self) -> bool:
        return hasattr(self._exporter, "_has_exported")
