"""Why the harness stopped a run. Where another exception led to the stop, it is the ``__cause__``."""

from typing import Optional

from resilient_train._text import worded


class ResilientTrainError(Exception):
    """The harness stopped a run. The message says what happened, where, and what to do."""

    def __str__(self) -> str:
        return worded(Exception.__str__(self))


class TensorFlowMissingError(ResilientTrainError, ImportError):
    """TensorFlow is not installed, or lacks a part that is needed."""


class DataError(ResilientTrainError):
    """The input cannot be trained on as it is."""


class DataBudgetError(DataError):
    """More of the input is bad than the policy allows."""


class NoDataError(DataError):
    """The input yields nothing."""


class PairingError(DataError):
    """A bad example cannot be skipped, because later examples would get the wrong partners."""


class RecordTooLargeError(DataError):
    """A record is larger than ``Policy.max_record_bytes``."""


class CheckpointError(ResilientTrainError):
    """No checkpoint can be restored, or one cannot be saved."""


class ModelMismatchError(CheckpointError):
    """The checkpoint is valid, but belongs to another model."""


class RetriesExhaustedError(ResilientTrainError):
    """A fault that can be transient did not go away."""


class RestartRequiredError(ResilientTrainError):
    """Only a new process can get past this fault."""


class EvaluationError(ResilientTrainError):
    """Evaluation failed. The checkpoints that training wrote are untouched."""


class NonFiniteError(ResilientTrainError):
    """The loss or the weights have turned NaN or infinite."""


class UsageError(ResilientTrainError):
    """The command was given something that it cannot work on."""


def instead_of(error: BaseException, original: Optional[BaseException]) -> BaseException:
    """``error``, with ``original`` as its cause. A script's ``except`` for the type of ``original`` catches it too."""
    if original is None or isinstance(error, type(original)):
        return error
    members = {"__init__": Exception.__init__, "__str__": ResilientTrainError.__str__, "__module__": __name__}
    both: BaseException = type(type(error).__name__, (type(error), type(original)), members)(str(error))
    vars(both).update(vars(original), _message=str(error))
    both.__cause__ = original
    return both
