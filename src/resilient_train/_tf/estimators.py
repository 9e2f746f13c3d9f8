"""The private parts of ``tf.estimator``."""

import os
import sys
from typing import Any, Optional

from resilient_train._tf.core import estimator_api


def executor_class() -> Any:
    """What ``train_and_evaluate`` runs each task of a cluster with."""
    return sys.modules[estimator_api().TrainSpec.__module__]._TrainingExecutor


def estimator_of(executor: Any) -> Any:
    return executor._estimator


def warm_start_path(estimator: Any) -> Optional[str]:
    source = getattr(getattr(estimator, "_warm_start_settings", None), "ckpt_to_initialize_from", None)
    return os.fsdecode(source) if source else None
