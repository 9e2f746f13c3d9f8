"""Keeps TensorFlow 1 training alive: a run finishes on every good example, or stops quickly and says why."""

import importlib
import sys
import types
from typing import TYPE_CHECKING, Any, List

from resilient_train._errors import (
    CheckpointError,
    DataBudgetError,
    DataError,
    EvaluationError,
    ModelMismatchError,
    NoDataError,
    NonFiniteError,
    PairingError,
    RecordTooLargeError,
    ResilientTrainError,
    RestartRequiredError,
    RetriesExhaustedError,
    TensorFlowMissingError,
)
from resilient_train._ledger import Event, Report
from resilient_train._load import load_report
from resilient_train._policy import Policy
from resilient_train._protect import protect

if TYPE_CHECKING:
    from resilient_train import app, augment, data, hooks, slim
    from resilient_train._estimator import guard_input_fn, train, train_and_evaluate

__all__ = [
    "CheckpointError",
    "DataBudgetError",
    "DataError",
    "EvaluationError",
    "Event",
    "ModelMismatchError",
    "NoDataError",
    "NonFiniteError",
    "PairingError",
    "Policy",
    "RecordTooLargeError",
    "Report",
    "ResilientTrainError",
    "RestartRequiredError",
    "RetriesExhaustedError",
    "TensorFlowMissingError",
    "app",
    "augment",
    "data",
    "guard_input_fn",
    "hooks",
    "load_report",
    "protect",
    "slim",
    "train",
    "train_and_evaluate",
]

#: The names that need TensorFlow or absl, each with its module. They are imported on first use.
_LAZY = {
    "app": "app",
    "augment": "augment",
    "data": "data",
    "hooks": "hooks",
    "slim": "slim",
    "guard_input_fn": "_estimator",
    "train": "_estimator",
    "train_and_evaluate": "_estimator",
}


class _Package(types.ModuleType):  # A module's own __getattr__ needs Python 3.7.
    def __getattr__(self, name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError("module {!r} has no attribute {!r}".format(__name__, name))
        module = importlib.import_module("{}.{}".format(__name__, _LAZY[name]))
        return module if _LAZY[name] == name else getattr(module, name)

    def __dir__(self) -> List[str]:
        return sorted({*vars(self), *_LAZY})


sys.modules[__name__].__class__ = _Package
