"""The counts of the ledger, for TensorBoard."""

from typing import Any, Dict

import numpy as np

from resilient_train._input.context import GraphInputs
from resilient_train._ledger import Ledger
from resilient_train._text import describe_error
from resilient_train._tf import tf


def write_summaries(context: GraphInputs, step: int) -> None:
    if not context.model_dir or context.mode != "train":
        return
    report = context.ledger.report()
    values = {
        "bad_fraction": context.skips.bad_fraction,
        "bad_examples": len(report.bad_examples),
        "damaged_ranges": len(report.damaged_ranges),
        "unreadable_files": len(report.unreadable_files),
        "retries": len(report.retries),
        "rollbacks": len(report.of_kind("rollback")),
    }
    _write(context.ledger, context.model_dir, {"resilient/" + name: value for name, value in values.items()}, step)


def write_skipped(ledger: Ledger, directory: str, metrics: Dict[str, Any]) -> None:
    """Beside the metrics of an evaluation. ``BestExporter`` takes each event for a result, so this one has them all."""
    numbers = {name: float(value) for name, value in metrics.items() if isinstance(value, (int, float, np.number))}
    _write(ledger, directory, numbers, int(numbers.pop(tf.GraphKeys.GLOBAL_STEP, 0)))


def _write(ledger: Ledger, directory: str, values: Dict[str, float], step: int) -> None:
    summary = tf.Summary(value=[tf.Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
    try:
        writer = tf.summary.FileWriterCache.get(directory)
        writer.add_summary(summary, step)
        writer.flush()
    except (tf.errors.OpError, OSError) as error:
        ledger.warn_once("The summaries cannot be written. " + describe_error(error))
