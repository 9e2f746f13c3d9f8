"""Single guards as ``SessionRunHook``s, for a stock ``estimator.train`` or ``MonitoredTrainingSession``.

A protected run does all that they do, so there they only add what it has not: ``DataBudgetHook``'s summaries.
"""

from resilient_train.hooks._checkpoint_guard import CheckpointGuardHook
from resilient_train.hooks._data_budget import DataBudgetHook
from resilient_train.hooks._non_finite import NonFiniteHook
from resilient_train.hooks._preemption import PreemptionHook

__all__ = ["CheckpointGuardHook", "DataBudgetHook", "NonFiniteHook", "PreemptionHook"]
