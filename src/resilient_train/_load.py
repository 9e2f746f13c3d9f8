"""Reads a report back."""

import os

from resilient_train._files import PathLike
from resilient_train._ledger import Report, read_report
from resilient_train._user_files import file_system


def load_report(model_dir: PathLike) -> Report:
    """Merges the ledgers of all runs and workers in a directory. A local directory needs no TensorFlow."""
    directory = os.fsdecode(model_dir)
    return read_report(file_system(directory), directory)
