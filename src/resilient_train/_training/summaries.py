"""The counts of the ledger, for TensorBoard."""

from resilient_train._input.context import InputContext
from resilient_train._text import describe_error
from resilient_train._tf import tf


def write_summaries(context: InputContext, step: int) -> None:
    if not context.model_dir or context.mode != "train":
        return
    report = context.ledger.report()
    values = {
        "bad_fraction": context.bad_fraction,
        "bad_examples": len(report.bad_examples),
        "damaged_ranges": len(report.damaged_ranges),
        "unreadable_files": len(report.unreadable_files),
        "retries": len(report.retries),
        "rollbacks": len(report.of_kind("rollback")),
    }
    summary = tf.Summary(value=[tf.Summary.Value(tag="resilient/" + k, simple_value=v) for k, v in values.items()])
    try:
        writer = tf.summary.FileWriterCache.get(context.model_dir)
        writer.add_summary(summary, step)
        writer.flush()
    except (tf.errors.OpError, OSError) as error:
        context.ledger.warn_once("The summaries cannot be written. " + describe_error(error))
