"""Reads TFRecord files, damaged or not, without TensorFlow."""

from resilient_train._tfrecord.scan import Batch, Damage, Finding, FlakyRead, NotRecords, RecordFile

__all__ = ["Batch", "Damage", "Finding", "FlakyRead", "NotRecords", "RecordFile"]
