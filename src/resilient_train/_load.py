"""Reads a report back."""

import os

from resilient_train._files import LOCAL, PathLike, is_url
from resilient_train._ledger import Report, read_report


def load_report(model_dir: PathLike) -> Report:
    """Merges the ledgers of all runs and workers in a directory. A local directory needs no TensorFlow."""
    directory = os.fsdecode(model_dir)
    if not is_url(directory):
        return read_report(LOCAL, directory)
    from resilient_train._tf.gfile import file_system

    return read_report(file_system(directory), directory)
