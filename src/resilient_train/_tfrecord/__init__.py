"""Reads TFRecord files, damaged or not, without TensorFlow."""

from resilient_train._tfrecord.scan import Batch, Damage, FlakyRead, NotRecords, RecordFile, ScanItem

__all__ = ["Batch", "Damage", "ScanItem", "FlakyRead", "NotRecords", "RecordFile"]
