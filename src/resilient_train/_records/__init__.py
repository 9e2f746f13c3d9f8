"""Reads TFRecord files, damaged or not, without TensorFlow."""

from resilient_train._records.findings import Batch, Damage, Finding, FlakyRead, NotRecords
from resilient_train._records.scan import RecordFile

__all__ = ["Batch", "Damage", "Finding", "FlakyRead", "NotRecords", "RecordFile"]
