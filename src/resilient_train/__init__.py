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
    PairingError,
    RecordTooLargeError,
    ResilientTrainError,
    RestartRequiredError,
    RetriesExhaustedError,
    TensorFlowMissingError,
)
from resilient_train._policy import Policy

__all__ = ["Policy"]

#: The names that need TensorFlow, each with its module. They are imported on first use.
_LAZY = {
    "augment": "augment",
    "data": "data",
    "hooks": "hooks",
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
